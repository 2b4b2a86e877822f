// The register tile of Arm's matrix instructions, BFMMLA and SMMLA.
#pragma once

#include "kernels/vectors.hpp"

namespace treadle::kernels {

/// Each multiplies 2 rows by 2 columns over 8 bytes of depth, into a register that holds 2 x 2
/// sums. A lone row gets the sums that it would have in any batch.
template <class Isa, int Rows, int Vectors, bool PackedA>
struct MatrixTile {
  static constexpr int pairs = (Rows + 1) / 2;
  using Vec = typename Isa::Vec;

  Vec sums[pairs][Vectors * 2];

  TREADLE_INLINE Vec sum(int row, int vector) const {
    const Vec left = sums[row / 2][2 * vector];
    const Vec right = sums[row / 2][2 * vector + 1];
    return row % 2 == 0 ? zip<Isa, 4, 2, 0>(left, right) : zip<Isa, 4, 2, 1>(left, right);
  }

  template <class A, class B>
  TREADLE_INLINE void step(const A& a_of, const B& b_of_vector) {
    Vec a[pairs];
    TREADLE_UNROLL
    for (int r = 0; r < pairs; ++r) {
      if constexpr (PackedA) {
        a[r] = load_bytes<Vec>(a_of(r));
      } else {
        const int second = 2 * r + 1 < Rows ? 2 * r + 1 : 2 * r;
        a[r] = bits_as<Vec>(VectorOf<double, 2>::type{load_bytes<double>(a_of(2 * r)),
                                                      load_bytes<double>(a_of(second))});
      }
    }
    TREADLE_UNROLL
    for (int c = 0; c < Vectors * 2; ++c) {
      const auto b = load_bytes<Vec>(b_of_vector(c / 2) + c % 2 * sizeof(Vec));
      TREADLE_UNROLL
      for (int r = 0; r < pairs; ++r) sums[r][c] = Isa::add_matrix(a[r], b, sums[r][c]);
    }
  }
};

}  // namespace treadle::kernels
