// NEON: every AArch64 CPU.
#pragma once

#include <arm_neon.h>

#include "kernels/vectors.hpp"

namespace treadle::kernels {

template <class Isa>
struct NeonIsa : GenericIsa<Isa, 4> {
  using Vec = VectorOf<float, 4>::type;
  using Halves = VectorOf<std::uint16_t, 4>::type;

  // 32 registers: 24 sums, 4 of B and the rest for A. Neoverse V1's four FMA pipes need 8 sums,
  // and more leave slack for the loads, so fewer rows take more columns.
  static constexpr int tile_rows = 6;
  static constexpr int panel_vectors = 4;
  static constexpr int dot_rows = 4;
  static consteval int tile_vectors(int rows) { return rows == 1 ? 16 : rows <= 3 ? 8 : 4; }

  TREADLE_INLINE static Vec fma(Vec a, Vec b, Vec sum) { return vfmaq_f32(sum, a, b); }
  TREADLE_INLINE static Vec at_most(Vec x, Vec bound) { return vminq_f32(x, bound); }
  TREADLE_INLINE static Vec at_least(Vec x, Vec bound) { return vmaxq_f32(x, bound); }

  /// FMLA takes its factor from a lane, where a broadcast load would take an FMA pipe. It is in
  /// assembly because g++ turns the intrinsic into such loads, and copies sums between registers.
  TREADLE_INLINE static float load_factor(const void* a) { return load_bytes<float>(a); }
  TREADLE_INLINE static Vec fma_factor(Vec b, float a, Vec sum) {
    asm("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(b), "w"(a));
    return sum;
  }

  TREADLE_INLINE static Vec permute(Vec x, VectorOf<std::uint32_t, 4>::type places) {
    const auto bytes = bits_as<uint8x16_t>(places % 4 * 0x04040404U + 0x03020100U);
    return bits_as<Vec>(vqtbl1q_u8(bits_as<uint8x16_t>(x), bytes));
  }

  TREADLE_INLINE static Vec as_upper_halves(Halves halves) {
    return bits_as<Vec>(vshll_n_u16(halves, 16));
  }
  TREADLE_INLINE static Vec widen_f16(Halves halves) {
    return vcvt_f32_f16(vreinterpret_f16_u16(halves));
  }
  TREADLE_INLINE static Halves narrow_to_f16(Vec x) {
    return vreinterpret_u16_f16(vcvt_f16_f32(x));
  }

  TREADLE_INLINE static auto multiply_byte_pairs(Vec a, Vec b) {
    const auto x = bits_as<int8x16_t>(a);
    const auto y = bits_as<int8x16_t>(b);
    return bits_as<VectorOf<std::int16_t, 8>::type>(
        vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y)));
  }
  TREADLE_INLINE static Vec add_short_pairs(Vec a, Vec b, Vec sum) {
    const auto x = bits_as<int16x8_t>(a);
    const auto y = bits_as<int16x8_t>(b);
    const int32x4_t pairs =
        vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
    return Isa::add_words(sum, bits_as<Vec>(pairs));
  }

  /// Adds the products of two s8 of `a` and of `b` to each lane.
  TREADLE_INLINE static Vec add_pair_products(Halves a, Halves b, Vec sum) {
    int16x8_t products;
    asm("smull %1.8h, %2.8b, %3.8b; sadalp %0.4s, %1.8h"
        : "+w"(sum), "=w"(products)
        : "w"(a), "w"(b));
    return sum;
  }
};

namespace neon {
namespace {

struct Isa : NeonIsa<Isa> {};

}  // namespace
}  // namespace neon
}  // namespace treadle::kernels
