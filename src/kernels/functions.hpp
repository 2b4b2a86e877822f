// Elementary functions on vectors. They return NaN for NaN, and do not overflow on the way.
// The polynomials are minimax fits in relative error, highest power first.
#pragma once

#include "kernels/vectors.hpp"

namespace treadle::kernels {

template <class Isa>
struct Functions {
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;

  static constexpr std::uint32_t sign_bit = 0x80000000U;

  TREADLE_INLINE static Vec minus_abs(Vec x) { return bits_as<Vec>(bits_as<Words>(x) | sign_bit); }

  template <class... Rest>
  TREADLE_INLINE static Vec polynomial(Vec x, float highest, Rest... rest) {
    Vec value = Isa::splat(highest);
    ((value = Isa::fma(value, x, Isa::splat(rest))), ...);
    return value;
  }

  /// e^x = scale * (1 + excess), where scale is a power of two.
  struct Exponential {
    Vec scale;
    Vec excess;
  };

  /// For x <= 0. The scale becomes zero where e^x would be denormal.
  TREADLE_INLINE static Exponential split_exp(Vec x) {
    // Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
    constexpr float rounder = 0x1.8p23F + 127;
    x = Isa::at_least(x, Isa::splat(-88.0F));
    const Vec biased = Isa::fma(x, Isa::splat(1.44269504F), Isa::splat(rounder));
    const Vec n = biased - rounder;
    // ln 2 in two parts, the first of so few bits that its product with n is exact.
    const Vec r =
        Isa::fma(n, Isa::splat(2.12194440e-4F), Isa::fma(n, Isa::splat(-0.693359375F), x));
    const Vec curve =
        polynomial(r, 0.00138825097F, 0.00836658012F, 0.0416672006F, 0.166665435F, 0.49999997F);
    return {bits_as<Vec>(bits_as<Words>(biased) << 23), Isa::fma(r * r, curve, r)};
  }

  TREADLE_INLINE static Vec exp_of_negative(Vec x) {
    const Exponential e = split_exp(x);
    return Isa::fma(e.scale, e.excess, e.scale);
  }

  TREADLE_INLINE static Vec sigmoid(Vec x) {
    const Vec e = exp_of_negative(minus_abs(x));
    return (x < 0 ? e : Isa::splat(1)) / (e + 1);
  }

  /// sigmoid(x) * (1 - sigmoid(x)), without the cancellation.
  TREADLE_INLINE static Vec sigmoid_slope(Vec x) {
    const Vec e = exp_of_negative(minus_abs(x));
    return e / ((e + 1) * (e + 1));
  }

  TREADLE_INLINE static Vec tanh(Vec x) {
    const Exponential e = split_exp(minus_abs(x + x));
    const Vec e_minus_one = Isa::fma(e.scale, e.excess, e.scale - 1);
    const auto magnitude = bits_as<Words>(e_minus_one / (e_minus_one + 2)) & ~sign_bit;
    return bits_as<Vec>(magnitude | (bits_as<Words>(x) & sign_bit));
  }

  /// e^(-x^2 / 2)
  TREADLE_INLINE static Vec bell(Vec x) { return exp_of_negative(x * x * -0.5F); }

  /// The standard normal distribution function. Its tail is the bell times a slowly varying factor.
  TREADLE_INLINE static Vec normal_cdf(Vec x) {
    const Vec t = 1 / Isa::fma(minus_abs(x), Isa::splat(-0.3F), Isa::splat(1));
    const Vec factor = polynomial(t, 0.0359317251F, -0.158275947F, 0.208206505F, -0.0553937554F,
                                  0.129469156F, 0.0996375084F, 0.120798357F, 0.119626388F);
    const Vec tail = bell(x) * t * factor;
    return x < 0 ? tail : 1 - tail;
  }
};

}  // namespace treadle::kernels
