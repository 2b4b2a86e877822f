// NEON with BF16: Graviton3, Grace and all since. BFMMLA rounds its sums to odd, and takes
// denormals as zero.
#include "kernels/isa/neon.hpp"
#include "kernels/make_table.hpp"

namespace treadle {
namespace {

using kernels::bits_as;
using kernels::load_bytes;

struct NeonBf16 : kernels::NeonIsa<NeonBf16> {
  TREADLE_INLINE static Halves narrow(Vec x) { return bits_as<Halves>(vcvt_bf16_f32(x)); }

  /// All of `first` as bf16, then all of `second`.
  TREADLE_INLINE static Vec narrow_both(Vec first, Vec second) {
    return bits_as<Vec>(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(first), second));
  }

  /// The same values, alternating.
  TREADLE_INLINE static Vec narrow_pairs(Vec first, Vec second) {
    return bits_as<Vec>(vzip1q_u16(bits_as<uint16x8_t>(vcvtq_low_bf16_f32(first)),
                                   bits_as<uint16x8_t>(vcvtq_low_bf16_f32(second))));
  }

  /// In assembly for the same reason as `fma_factor`.
  TREADLE_INLINE static Vec add_matrix(bfloat16x8_t a, bfloat16x8_t b, Vec sum) {
    asm("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }
};

/// BFMMLA multiplies 2 rows by 2 columns over a depth of 4, into a register that holds 2 x 2 sums.
/// A lone row is paired with zeros, which gives it the sums that it would have in any batch.
template <int Rows, int Vectors, bool PackedA>
struct MatrixTile {
  static constexpr int pairs = (Rows + 1) / 2;
  using Vec = NeonBf16::Vec;

  Vec sums[pairs][Vectors * 2];

  TREADLE_INLINE Vec sum(int row, int vector) const {
    const Vec left = sums[row / 2][2 * vector];
    const Vec right = sums[row / 2][2 * vector + 1];
    return row % 2 == 0 ? kernels::zip<NeonBf16, 4, 2, 0>(left, right)
                        : kernels::zip<NeonBf16, 4, 2, 1>(left, right);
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
      for (int r = 0; r < pairs; ++r) sums[r][c] = NeonBf16::add_matrix(a[r], b, sums[r][c]);
    }
  }
};

/// Joining two plain rows takes a vector pipe, so products pack A in pairs of rows.
template <bool PackedA>
struct MatrixMethod {
  using Isa = NeonBf16;
  template <int Rows, int Vectors>
  using Tile = MatrixTile<Rows, Vectors, PackedA>;

  static consteval int tile_vectors(int rows) { return rows <= 2 ? 8 : 4; }

  static constexpr PanelLayout a{DataType::bf16, PackedA ? 2 : 1, 4};
  static constexpr PanelLayout b{DataType::bf16, Isa::panel_vectors * Isa::lanes, 4};
};

}  // namespace

constinit const KernelTable neon_bf16_kernels = kernels::make_table<NeonBf16>(
    "neon_bf16", kernels::contraction_kernel<MatrixMethod<true>>("bfmmla"),
    kernels::contraction_kernel<MatrixMethod<false>>("bfmmla"));

}  // namespace treadle
