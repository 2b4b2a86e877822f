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
};

}  // namespace
}  // namespace treadle::kernels::portable
