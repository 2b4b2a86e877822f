// NEON with BF16: Graviton3, Grace and all since. BFMMLA rounds its sums to odd, and takes
// denormals as zero.
#pragma once

#include "kernels/isa/neon.hpp"

namespace treadle::kernels::neon_bf16 {
namespace {

struct Isa : NeonIsa<Isa> {
  TREADLE_INLINE static Halves narrow_to_bf16(Vec x) { return bits_as<Halves>(vcvt_bf16_f32(x)); }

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
  TREADLE_INLINE static Vec add_matrix(Vec a, Vec b, Vec sum) {
    asm("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
  }
};

}  // namespace
}  // namespace treadle::kernels::neon_bf16
