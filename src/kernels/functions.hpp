// Elementary functions on vectors. They return NaN for NaN, do not overflow on the way, and
// underflow gradually. The polynomials are minimax fits in relative error, highest power first.
#pragma once

#include "kernels/vectors.hpp"

namespace treadle::kernels {

template <class Isa>
struct Functions {
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;

  static constexpr std::uint32_t sign_bit = 0x80000000U;

  TREADLE_INLINE static Vec minus_abs(Vec x) { return bits_as<Vec>(bits_as<Words>(x) | sign_bit); }
  TREADLE_INLINE static Vec abs(Vec x) { return bits_as<Vec>(bits_as<Words>(x) & ~sign_bit); }
  TREADLE_INLINE static Vec with_sign_of(Vec x, Vec magnitude) {
    return bits_as<Vec>(bits_as<Words>(abs(magnitude)) | (bits_as<Words>(x) & sign_bit));
  }

  /// Under -fno-math-errno, compilers make this one instruction.
  TREADLE_INLINE static Vec sqrt(Vec x) {
    Vec root;
    TREADLE_UNROLL
    for (int i = 0; i < Isa::lanes; ++i) root[i] = __builtin_sqrtf(x[i]);
    return root;
  }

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

  /// Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
  static constexpr float rounder = 0x1.8p23F + 127;

  /// Times 2^25, whatever rounds to a denormal is normal. So a function works at that scale, and
  /// only its last operation underflows.
  static constexpr int headroom = 25;
  static constexpr float scaled_one = 1 << headroom;

  /// Here e^x * 2^Shift has a scale of exactly zero. Masked scores are raised to it, and so meet no
  /// denormal, which would cost Intel's cores a microcode assist.
  template <int Shift>
  static constexpr float vanishing_point = -0.693147182F * (127 + Shift);

  /// Of e^x * 2^shift, which must be in range.
  TREADLE_INLINE static Exponential split_exp(Vec x, Vec shift) {
    const Vec biased = Isa::fma(x, Isa::splat(1.44269504F), shift + rounder);
    const Vec n = biased - (shift + rounder);
    // ln 2 in two parts, the first of so few bits that its product with n is exact.
    const Vec r =
        Isa::fma(n, Isa::splat(2.12194440e-4F), Isa::fma(n, Isa::splat(-0.693359375F), x));
    const Vec curve =
        polynomial(r, 0.00138825097F, 0.00836658012F, 0.0416672006F, 0.166665435F, 0.49999997F);
    return {bits_as<Vec>(bits_as<Words>(biased) << 23), Isa::fma(r * r, curve, r)};
  }

  /// e^x * 2^Shift, which must not overflow. It is zero where it would be denormal.
  template <int Shift>
  TREADLE_INLINE static Vec scaled_exp(Vec x) {
    const Exponential e =
        split_exp(Isa::at_least(x, Isa::splat(vanishing_point<Shift>)), Isa::splat(Shift));
    return Isa::fma(e.scale, e.excess, e.scale);
  }

  TREADLE_INLINE static Vec exp_of_negative(Vec x) {
    return scaled_exp<headroom>(x) * (1 / scaled_one);
  }

  /// For any x. The last product alone overflows or becomes denormal.
  TREADLE_INLINE static Vec exp(Vec x) {
    x = Isa::at_most(Isa::at_least(x, Isa::splat(vanishing_point<headroom>)), Isa::splat(89));
    const Exponential e = split_exp(x, x < 0 ? Isa::splat(headroom) : Isa::splat(-headroom));
    const Vec unshift = x < 0 ? Isa::splat(1 / scaled_one) : Isa::splat(scaled_one);
    return Isa::fma(e.scale, e.excess, e.scale) * unshift;
  }

  /// With x = 2^n * (1 + f) and s = f / (2 + f), log(1 + f) is the series of 2 * atanh(s).
  TREADLE_INLINE static Vec log(Vec x) {
    constexpr std::uint32_t one = 0x3f800000U;
    constexpr std::uint32_t root_of_half = 0x3f3504f3U;
    const auto is_denormal = x < 0x1p-126F;
    const Words words = bits_as<Words>(is_denormal ? x * 0x1p23F : x) + (one - root_of_half);
    const Vec n = bits_as<Vec>((words >> 23) | bits_as<std::uint32_t>(0x1.8p23F)) -
                  (is_denormal ? Isa::splat(rounder + 23) : Isa::splat(rounder));
    const Vec f = bits_as<Vec>((words & 0x7fffffU) + root_of_half) - 1;
    const Vec s = f / (f + 2);
    const Vec series = s * s * polynomial(s * s, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
    const Vec result = Isa::fma(n, Isa::splat(0.693147182F), Isa::fma(s, series - f, f));
    const Vec of_others = x == 0 ? Isa::splat(-__builtin_inff()) : Isa::splat(__builtin_nanf(""));
    return x > 0 ? (x < __builtin_inff() ? result : x) : of_others;
  }

  /// a / (a + b). Past a half it is 1 - b / (a + b), where the errors shrink with the second term.
  /// That matters to gradients, which take their slopes from the distance to 1.
  TREADLE_INLINE static Vec share(Vec a, Vec b) {
    const Vec lesser = Isa::at_most(a, b) / (a + b);
    return a < b ? lesser : 1 - lesser;
  }

  /// From here on, e^x / (e^x + 2) rounds to 1.
  static constexpr float saturation = 20;

  /// The sigmoid's odds, times `scaled_one`.
  TREADLE_INLINE static Vec scaled_odds(Vec x) {
    return scaled_exp<headroom>(Isa::at_most(x, Isa::splat(saturation)));
  }

  TREADLE_INLINE static Vec sigmoid(Vec x) { return share(scaled_odds(x), Isa::splat(scaled_one)); }

  /// x * sigmoid(y). Nothing takes a slope from this, so a plain ratio will do.
  TREADLE_INLINE static Vec gated(Vec x, Vec y) {
    const Vec odds = scaled_odds(y);
    return x * (odds / (odds + scaled_one));
  }

  /// sigmoid(x) * (1 - sigmoid(x)), without the cancellation.
  TREADLE_INLINE static Vec sigmoid_slope(Vec x) {
    const Vec e = exp_of_negative(minus_abs(x));
    return e / ((e + 1) * (e + 1));
  }

  TREADLE_INLINE static Vec tanh(Vec x) {
    const Exponential e = split_exp(Isa::at_most(abs(x + x), Isa::splat(saturation)), Vec{});
    return with_sign_of(x, share(Isa::fma(e.scale, e.excess, e.scale - 1), Isa::splat(2)));
  }

  struct Normal {
    Vec scaled_bell;  ///< e^(-x^2 / 2) times `scaled_one`.
    Vec tail;         ///< The chance that a standard normal value exceeds |x|.
  };

  /// The tail is the bell times a ratio of polynomials. The three are short chains that run side by
  /// side. The square's rounding outweighs that of the constant, so the bell is a plain power of
  /// two.
  TREADLE_INLINE static Normal normal(Vec x) {
    const Vec a = Isa::at_most(abs(x), Isa::splat(14.52F));  // There the scale becomes zero.
    const Vec square = a * a;
    const Vec biased = Isa::fma(square, Isa::splat(-0.721347520F), Isa::splat(rounder + headroom));
    // The constant as 0.28 - 1, which leaves less to round on an ISA without FMA.
    const Vec r = Isa::fma(square, Isa::splat(0.278652480F), rounder + headroom - biased - square);
    const Vec power = polynomial(r, 0.00132647494F, 0.00967152044F, 0.0555073358F, 0.240222424F,
                                 0.693147004F, 1.0F);
    const Vec ratio = polynomial(a, 0.0153837902F / scaled_one, 0.112524696F / scaled_one,
                                 0.349788308F / scaled_one, 0.5F / scaled_one) /
                      polynomial(a, 0.038570188F, 0.281748414F, 0.919908822F, 1.49745524F, 1.0F);
    const Vec bell = power * bits_as<Vec>(bits_as<Words>(biased) << 23);
    return {bell, bell * ratio};
  }

  /// The standard normal distribution function, from the tail at x.
  TREADLE_INLINE static Vec normal_cdf(Vec x, Vec tail) { return x < 0 ? tail : 1 - tail; }

  TREADLE_INLINE static Vec erf(Vec x) {
    const Vec near_zero = x * polynomial(x * x, 7.85378506e-05F, -0.000801017333F, 0.00518832589F,
                                         -0.026853811F, 0.112835854F, -0.37612626F, 1.12837911F);
    const Vec far = Isa::fma(normal(x * 1.41421356F).tail, Isa::splat(-2), Isa::splat(1));
    return abs(x) < 1 ? near_zero : with_sign_of(x, far);
  }
};

}  // namespace treadle::kernels
