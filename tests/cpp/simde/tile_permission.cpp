// In place of the library's own, where the tiles are a model.
#include "platform/tile_permission.hpp"

#include "tile_model.hpp"

namespace treadle {

bool request_tile_permission() { return test::TileUnit::request_permission(); }

}  // namespace treadle
