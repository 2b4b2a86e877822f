// How a vector of f32 values is stored in each type. Narrowing rounds to nearest, ties to even, and
// keeps NaN. An ISA with instructions for a conversion supplies it, under the name that is asked
// for here.
#pragma once

#include "kernels/vectors.hpp"

namespace treadle::kernels {

template <class Isa, DataType Type>
struct Format;

template <class Isa>
struct Format<Isa, DataType::f32> {
  using Stored = typename Isa::Vec;

  TREADLE_INLINE static Stored widen(Stored x) { return x; }
  TREADLE_INLINE static Stored narrow(Stored x) { return x; }
  TREADLE_INLINE static Stored round(Stored x) { return x; }
};

/// The upper half of an f32.
template <class Isa>
struct Format<Isa, DataType::bf16> {
  using Stored = typename Isa::Halves;
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;

  TREADLE_INLINE static Vec widen(Stored halves) { return Isa::as_upper_halves(halves); }

  TREADLE_INLINE static Stored narrow(Vec x) {
    if constexpr (requires { Isa::narrow_to_bf16(x); }) {
      return Isa::narrow_to_bf16(x);
    } else {
      return Isa::lower_halves(rounded_words(x) >> 16);
    }
  }

  TREADLE_INLINE static Vec round(Vec x) { return bits_as<Vec>(rounded_words(x) & 0xffff0000U); }

 private:
  TREADLE_INLINE static Words rounded_words(Vec x) {
    const auto words = bits_as<Words>(x);
    return (words + 0x7fffU + ((words >> 16) & 1U)) | bits_as<Words>(x != x);  // NOLINT
  }
};

/// IEEE's binary16. Its subnormals are normal in f32, so no mode that flushes denormals loses them.
template <class Isa>
struct Format<Isa, DataType::f16> {
  using Stored = typename Isa::Halves;
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  using Integers = typename Isa::Integers;

  TREADLE_INLINE static Vec widen(Stored halves) {
    if constexpr (requires { Isa::widen_f16(halves); }) {
      return Isa::widen_f16(halves);
    } else {
      return widen_by_bits(halves);
    }
  }

  TREADLE_INLINE static Stored narrow(Vec x) {
    if constexpr (requires { Isa::narrow_to_f16(x); }) {
      return Isa::narrow_to_f16(x);
    } else {
      return narrow_by_bits(x);
    }
  }

  TREADLE_INLINE static Vec round(Vec x) { return widen(narrow(x)); }

 private:
  static constexpr int dropped_bits = 13;
  static constexpr std::int32_t bias_difference = (127 - 15) << 23;
  static constexpr std::int32_t least_normal = 0x400;
  static constexpr std::int32_t infinity = 0x7c00;
  static constexpr std::int32_t quiet_nan = 0x7e00;

  [[gnu::noinline]] static Vec widen_by_bits(Stored halves) {
    const auto words = __builtin_convertvector(halves, Words);
    const auto magnitude = bits_as<Integers>(words & 0x7fffU);
    const Integers normal = (magnitude << dropped_bits) + bias_difference;
    const Vec subnormal = __builtin_convertvector(magnitude, Vec) * 0x1p-24F;
    Integers result = magnitude < infinity ? normal : normal + bias_difference;
    result = magnitude < least_normal ? bits_as<Integers>(subnormal) : result;
    return bits_as<Vec>(bits_as<Words>(result) | (words & 0x8000U) << 16);
  }

  [[gnu::noinline]] static Stored narrow_by_bits(Vec x) {
    const auto words = bits_as<Words>(x);
    const auto magnitude = bits_as<Integers>(words & 0x7fffffffU);
    const Integers normal =
        (magnitude - bias_difference + 0xfff + (magnitude >> dropped_bits & 1)) >> dropped_bits;
    // The last place of 0.5 is the spacing of the subnormals, so the addition rounds to one.
    const Integers subnormal =
        bits_as<Integers>(bits_as<Vec>(magnitude) + 0.5F) - bits_as<std::int32_t>(0.5F);
    Integers result = bits_as<Vec>(magnitude) < 0x1p-14F ? subnormal : normal;
    result = result < infinity ? result : infinity;
    result = x == x ? result : quiet_nan;  // NOLINT
    return Isa::lower_halves(bits_as<Words>(result) | (words >> 16 & 0x8000U));
  }
};

}  // namespace treadle::kernels
