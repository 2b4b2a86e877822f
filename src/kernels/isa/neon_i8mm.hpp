// NEON with int8 matrix products: Graviton3, Grace and all since.
#pragma once

#include "kernels/isa/neon.hpp"

namespace treadle::kernels::neon_i8mm {
namespace {

struct Isa : NeonIsa<Isa> {
  /// In assembly for the same reason as `fma_factor`.
  TREADLE_INLINE static Vec add_matrix(Vec a, Vec b, Vec sum) {
    asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }
};

}  // namespace
}  // namespace treadle::kernels::neon_i8mm
