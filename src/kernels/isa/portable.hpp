// Any CPU: four lanes of the compiler's own vectors, with separate multiplies and adds.
#pragma once

#include "kernels/vectors.hpp"

namespace treadle::kernels::portable {
namespace {

struct Isa : GenericIsa<Isa, 4> {
  static constexpr bool is_tuned = false;

  // SSE2's 16 registers: 10 sums, 2 of B, 1 of A and 1 for the product, with 2 to spare.
  static constexpr int tile_rows = 5;
  static constexpr int panel_vectors = 2;
  static constexpr int dot_rows = 2;
  static consteval int tile_vectors(int rows) { return rows <= 2 ? 8 / rows : 2; }

  TREADLE_INLINE static Vec fma(Vec a, Vec b, Vec sum) { return a * b + sum; }

  /// Adds the products of two s8 of `a` and of `b` to each lane.
  TREADLE_INLINE static Vec add_pair_products(Halves a, Halves b, Vec sum) {
    const auto widened = [](Halves pairs) TREADLE_LAMBDA {
      return __builtin_convertvector(bits_as<VectorOf<std::int8_t, 8>::type>(pairs),
                                     VectorOf<std::int16_t, 8>::type);
    };
    const auto products = bits_as<Integers>(widened(a) * widened(b));
    return add_words(sum, bits_as<Vec>((products << 16 >> 16) + (products >> 16)));
  }
};

}  // namespace
}  // namespace treadle::kernels::portable
