// Integer products by SMMLA, which multiplies two rows by two columns over eight depths of s8.
#include "kernels/isa/neon_i8mm.hpp"

#include "kernels/describe.hpp"
#include "kernels/integer_method.hpp"
#include "kernels/kernels.hpp"
#include "kernels/matrix_tile.hpp"

namespace treadle::kernels::neon_i8mm {
namespace {

struct MatrixMethod : IntegerMethod<MatrixMethod, Isa, DataType::s8, 8> {
  template <int Rows, int Vectors>
  using Tile = MatrixTile<Isa, Rows, Vectors, false>;

  static consteval int tile_vectors(int rows) { return rows <= 2 ? 8 : 4; }
};

}  // namespace

void add_smmla(KernelTable& table) {
  table.contractions.add(describe_integer_tiles<MatrixMethod>("smmla", 7, table.integers.convert));
}

}  // namespace treadle::kernels::neon_i8mm
