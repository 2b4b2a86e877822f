// Products by BFMMLA, and the loops that narrow to bf16 in one instruction.
#include "kernels/isa/neon_bf16.hpp"

#include "kernels/add.hpp"
#include "kernels/convert.hpp"
#include "kernels/depthwise_sliding.hpp"
#include "kernels/describe.hpp"
#include "kernels/kernels.hpp"
#include "kernels/matrix_tile.hpp"

namespace treadle::kernels::neon_bf16 {
namespace {

/// Joining two plain rows takes a vector pipe, so products pack A in pairs of rows.
template <bool PackedA>
struct MatrixMethod {
  using Isa = neon_bf16::Isa;
  template <int Rows, int Vectors>
  using Tile = MatrixTile<Isa, Rows, Vectors, PackedA>;

  static consteval int tile_vectors(int rows) { return rows <= 2 ? 8 : 4; }
  static constexpr bool has_tall_tiles = !PackedA;

  static constexpr PanelLayout a{DataType::bf16, PackedA ? 2 : 1, 4};
  static constexpr PanelLayout b{DataType::bf16, Isa::panel_vectors * Isa::lanes, 4};
};

/// A's rows are the columns of its panels.
void pack_row_pairs(const Conversion& work) {
  constexpr PanelLayout layout = MatrixMethod<true>::a;
  Packer<Isa, layout.type, layout.group>::pack(
      {.source = work.source.transposed(),
       .depth = work.columns,
       .columns = work.rows,
       .target = {work.target.data, layout.width * layout.group_bytes(),
                  layout.width * work.target.row_bytes()},
       .width = layout.width});
}

}  // namespace

void add_bfmmla(KernelTable& table) {
  using enum DataType;
  table.of(bf16) = {Converter<Isa, bf16>::convert, add_rows<Isa, bf16>,
                    slide_over_narrow<Isa, bf16>};
  table.contractions.add(describe_tiles<MatrixMethod<false>>("bfmmla", table.of(bf16).convert));
  table.contractions.add(describe_tiles<MatrixMethod<true>>("bfmmla", pack_row_pairs));
}

}  // namespace treadle::kernels::neon_bf16
