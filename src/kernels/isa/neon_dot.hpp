// NEON with dot products: Graviton2 and all since.
#pragma once

#include "kernels/isa/neon.hpp"

namespace treadle::kernels::neon_dot {
namespace {

struct Isa : NeonIsa<Isa> {
  /// Adds to each lane the products of its four s8 of `b` and the four of `a`. In assembly, as
  /// `fma_factor` is.
  TREADLE_INLINE static Vec add_byte_products(float a, Vec b, Vec sum) {
    asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(b), "w"(a));
    return sum;
  }
};

}  // namespace
}  // namespace treadle::kernels::neon_dot
