// AVX-512 with AMX's tiles, for bf16 and int8: Sapphire Rapids and Intel's servers since.
#pragma once

#include "kernels/isa/avx512_vnni.hpp"

#ifdef TREADLE_SIMDE
#include <tile_model.hpp>
#else
#include "kernels/tile_instructions.hpp"
#endif

namespace treadle::kernels::amx {

using Isa = avx512_vnni::Isa;
#ifdef TREADLE_SIMDE
using Tiles = test::ModelledTiles;
#else
using Tiles = TileInstructions;
#endif

}  // namespace treadle::kernels::amx
