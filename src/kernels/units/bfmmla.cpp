// Products by BFMMLA, and the loops that narrow to bf16 in one instruction.
#include "kernels/isa/neon_bf16.hpp"

#include "kernels/add.hpp"
#include "kernels/convert.hpp"
#include "kernels/depthwise_sliding.hpp"
#include "kernels/describe.hpp"
#include "kernels/kernels.hpp"

namespace treadle::kernels::neon_bf16 {
namespace {

/// BFMMLA multiplies 2 rows by 2 columns over a depth of 4, into a register that holds 2 x 2 sums.
/// A lone row is paired with zeros, which gives it the sums that it would have in any batch.
template <int Rows, int Vectors, bool PackedA>
struct MatrixTile {
  static constexpr int pairs = (Rows + 1) / 2;
  using Vec = Isa::Vec;

  Vec sums[pairs][Vectors * 2];

  TREADLE_INLINE Vec sum(int row, int vector) const {
    const Vec left = sums[row / 2][2 * vector];
    const Vec right = sums[row / 2][2 * vector + 1];
    return row % 2 == 0 ? zip<Isa, 4, 2, 0>(left, right) : zip<Isa, 4, 2, 1>(left, right);
  }

  template <class A, class B>
  TREADLE_INLINE void step(const A& a_of, const B& b_of_vector) {
    bfloat16x8_t a[pairs];
    TREADLE_UNROLL
    for (int r = 0; r < pairs; ++r) {
      if constexpr (PackedA) {
        a[r] = load_bytes<bfloat16x8_t>(a_of(r));
      } else {
        a[r] = vcombine_bf16(load_bytes<bfloat16x4_t>(a_of(2 * r)),
                             load_bytes<bfloat16x4_t>(a_of(2 * r + 1 < Rows ? 2 * r + 1 : 2 * r)));
      }
    }
    TREADLE_UNROLL
    for (int c = 0; c < Vectors * 2; ++c) {
      const auto b = load_bytes<bfloat16x8_t>(b_of_vector(c / 2) + c % 2 * sizeof(Vec));
      TREADLE_UNROLL
      for (int r = 0; r < pairs; ++r) sums[r][c] = Isa::add_matrix(a[r], b, sums[r][c]);
    }
  }
};

/// Joining two plain rows takes a vector pipe, so products pack A in pairs of rows.
template <bool PackedA>
struct MatrixMethod {
  using Isa = neon_bf16::Isa;
  template <int Rows, int Vectors>
  using Tile = MatrixTile<Rows, Vectors, PackedA>;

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
