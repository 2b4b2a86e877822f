// The activations and conversions of the table in use, value by value.
#include "kernels/kernels.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <vector>

#include "ops/epilogue.hpp"
#include "runtime/cpu.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

using Kind = Activation::Kind;
using Floats = std::vector<float>;

Floats grid(float first, float last) {
  Floats points(2000);
  for (std::size_t i = 0; i < points.size(); ++i) {
    points[i] = std::lerp(first, last, static_cast<float>(i) / static_cast<float>(points.size()));
  }
  return points;
}

/// Both signs: finite values of every exponent, and a fine grid where the functions bend.
Floats sample_points() {
  const std::uint32_t count = is_small() ? 1000 : 20'000;
  Floats points;
  for (std::uint32_t i = 0; i < count; ++i) {
    for (const float x : {std::bit_cast<float>(0x7f7fffffU / count * i),
                          12.3F * static_cast<float>(i) / static_cast<float>(count)}) {
      points.insert(points.end(), {x, -x});
    }
  }
  // Where the results are denormal.
  for (const float x : grid(-14.6F, -12.3F)) points.push_back(x);
  for (const float x : grid(-110, -85)) points.push_back(x);
  return points;
}

Floats values_at(const Activation& activation, const Floats& points) {
  Floats results(points.size());
  finish(active_kernels(), {.rows = 1,
                            .columns = std::ssize(points),
                            .values = f32_rows(points.data(), 0),
                            .output = f32_rows(results.data(), 0),
                            .activation = activation});
  return results;
}

Floats slopes_at(const Activation& activation, const Floats& points) {
  const Floats ones(points.size(), 1);
  Floats results(points.size());
  active_kernels().activation_gradient({1, std::ssize(points), f32_rows(ones.data(), 0),
                                        f32_rows(points.data(), 0), f32_rows(results.data(), 0),
                                        activation});
  return results;
}

/// The spacing of f32 values at this magnitude.
double ulp(double value) { return std::ldexp(1.0, std::max(std::ilogb(value), -126) - 23); }

/// GELU's left tail is e^-u for a u that is itself rounded, which costs about u units.
double allowed_ulps(Kind kind, double x) {
  if (kind == Kind::none || kind == Kind::relu || kind == Kind::clamp) return 0;
  if (kind == Kind::gelu) return 8 + (x < 0 ? x * x : 0);
  if (kind == Kind::gelu_tanh) return 8 + (x < 0 ? -x * (4.8 + 0.22 * x * x) : 0);
  // A sigmoid that is denormal has lost digits, which the product with x makes count.
  if (kind == Kind::silu && x < -87) return 4 + std::min(-x, 105.0) / 2;
  return 4;
}

TEST(Kernels, ActivationsAreWithinAFewUnitsInTheLastPlace) {
  const Floats points = sample_points();
  for (const Activation& activation : activations) {
    const Floats results = values_at(activation, points);
    for (std::size_t i = 0; i < points.size(); ++i) {
      const double expected = activate(activation, points[i]);
      ASSERT_LE(std::abs(results[i] - expected) / ulp(expected),
                allowed_ulps(activation.kind, points[i]))
          << "activation " << static_cast<int>(activation.kind) << " at " << points[i];
    }
  }
}

// A recurrent layer takes its slopes from the distance to 1.
TEST(Kernels, TanhAndSigmoidAreWithinOneUnitInTheLastPlaceNearOne) {
  const Floats points = grid(1.5F, 18);
  for (const Activation& activation : {Activation::tanh(), Activation::sigmoid()}) {
    const Floats results = values_at(activation, points);
    for (std::size_t i = 0; i < points.size(); ++i) {
      ASSERT_NEAR(results[i], activate(activation, points[i]), 0x1p-24) << points[i];
    }
  }
}

TEST(Kernels, SlopesUnderflowGradually) {
  const Floats points = grid(-105, -88);
  const Floats results = slopes_at(Activation::sigmoid(), points);
  for (std::size_t i = 0; i < points.size(); ++i) {
    ASSERT_NEAR(results[i], std::exp(double{points[i]}), 0x1p-148) << points[i];
  }
}

Floats softmax_of(Floats row, bool may_flush) {
  const Matrix matrix = f32_rows(row.data(), 0);
  active_kernels().norms.softmax({1, std::ssize(row), matrix, matrix, false, false, may_flush});
  return row;
}

TEST(Kernels, SoftmaxUnderflowsGraduallyUnlessItMayFlush) {
  Floats scores = grid(-110, -88);
  scores.push_back(0);
  const Floats gradual = softmax_of(scores, false);
  const Floats flushed = softmax_of(scores, true);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    ASSERT_NEAR(gradual[i], std::exp(double{scores[i]}), 0x1p-148) << scores[i];
    ASSERT_EQ(flushed[i], scores[i] == 0 ? 1 : 0) << scores[i];
  }
}

// Intel's cores take a microcode assist for each product that underflows.
TEST(Kernels, MaskedScoresUnderflowNowhere) {
  Floats scores(64, 0);
  std::ranges::copy(Floats{-infinity, -3e38F, -1e9F, -1e4F, -110}, scores.begin());
  std::feclearexcept(FE_UNDERFLOW);
  EXPECT_EQ(softmax_of(scores, false)[3], 0);
  EXPECT_EQ(values_at(Activation::sigmoid(), scores)[3], 0);
  EXPECT_EQ(std::fetestexcept(FE_UNDERFLOW), 0);
}

// Some slopes cross zero, where no relative bound can hold.
TEST(Kernels, SlopesAreWithinFourUnitsInTheLastPlaceOfOne) {
  const Floats points = sample_points();
  for (const Activation& activation : activations) {
    const Floats results = slopes_at(activation, points);
    for (std::size_t i = 0; i < points.size(); ++i) {
      ASSERT_NEAR(results[i], slope(activation, points[i]), 4 * ulp(1))
          << "activation " << static_cast<int>(activation.kind) << " at " << points[i];
    }
  }
}

TEST(Kernels, ActivationsKeepNanAndReachTheirLimits) {
  for (const Activation& activation : activations) {
    SCOPED_TRACE(static_cast<int>(activation.kind));
    const Floats results = values_at(activation, {std::nanf(""), infinity, -infinity});
    EXPECT_TRUE(std::isnan(results[0]));
    EXPECT_EQ(results[1], activate(activation, infinity));
    const double lowest = activate(activation, -infinity);
    EXPECT_TRUE(results[2] == lowest || (std::isnan(results[2]) && std::isnan(lowest)));
  }
}

TEST(Kernels, Bf16RoundsToNearestEvenAndKeepsNan) {
  Floats points;
  for (std::uint32_t upper = 0; upper <= 0xffff; upper += is_small() ? 127 : 1) {
    if ((upper & 0x7f80U) == 0) continue;  // bf16 instructions may take denormals as zero.
    for (const std::uint32_t lower : {0x0U, 0x1U, 0x7fffU, 0x8000U, 0x8001U, 0xffffU}) {
      points.push_back(std::bit_cast<float>(upper << 16 | lower));
    }
  }
  std::vector<BFloat16> results(points.size());
  finish(active_kernels(), {.rows = 1,
                            .columns = std::ssize(points),
                            .values = f32_rows(points.data(), 0),
                            .output = {as_bytes(results.data()), DataType::bf16}});
  for (std::size_t i = 0; i < points.size(); ++i) {
    const double x = points[i];
    const double step = std::isfinite(x) ? std::ldexp(1.0, std::ilogb(x) - 7) : 1;
    const auto nearest = static_cast<float>(std::nearbyint(x / step) * step);
    for (const BFloat16 result : {results[i], BFloat16::from_float(points[i])}) {
      ASSERT_TRUE(std::isnan(x) ? std::isnan(result.to_float()) : result.to_float() == nearest)
          << x;
    }
  }
}

/// The value of every f16 that is finite and not negative, by the standard's definition.
double f16_value(std::uint32_t bits) {
  const auto exponent = static_cast<int>(bits >> 10);
  return exponent == 0 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, exponent - 25);
}

TEST(Kernels, EveryF16WidensExactly) {
  std::vector<Float16> all(0x10000);
  for (std::size_t bits = 0; bits < all.size(); ++bits) all[bits].bits = bits;
  Floats results(all.size());
  active_kernels().convert(
      {1, std::ssize(all), {as_bytes(all.data()), DataType::f16}, f32_rows(results.data(), 0)});
  for (std::uint32_t bits = 0; bits < all.size(); bits += is_small() ? 31 : 1) {
    const std::uint32_t magnitude = bits & 0x7fffU;
    for (const float result : {results[bits], all[bits].to_float()}) {
      ASSERT_EQ(std::isnan(result), magnitude > 0x7c00U) << bits;
      if (std::isnan(result)) continue;
      ASSERT_EQ(std::abs(result), magnitude == 0x7c00U ? infinity : f16_value(magnitude)) << bits;
      ASSERT_EQ(std::signbit(result), bits != magnitude) << bits;
    }
  }
}

TEST(Kernels, F16RoundsToNearestEvenThroughSubnormalsAndOverflow) {
  Floats points{std::nanf(""), infinity, 3e38F, 65536, 1e-30F, 1e-40F};
  std::vector<std::uint32_t> expected{0x7e00, 0x7c00, 0x7c00, 0x7c00, 0, 0};
  for (std::uint32_t bits = 0; bits < 0x7c00; bits += is_small() ? 41 : 1) {
    for (const std::uint32_t below : {bits, 0x7bffU - bits}) {
      const auto tie = static_cast<float>((f16_value(below) + f16_value(below + 1)) / 2);
      points.insert(points.end(), {static_cast<float>(f16_value(below)), std::nextafter(tie, 0.0F),
                                   tie, std::nextafter(tie, infinity)});
      expected.insert(expected.end(), {below, below, below + below % 2, below + 1});
    }
  }
  for (const std::uint32_t sign : {0U, 0x8000U}) {
    std::vector<Float16> results(points.size());
    active_kernels().convert({1,
                              std::ssize(points),
                              f32_rows(points.data(), 0),
                              {as_bytes(results.data()), DataType::f16}});
    for (std::size_t i = 0; i < points.size(); ++i) {
      ASSERT_EQ(results[i].bits, expected[i] | sign) << points[i];
      ASSERT_EQ(Float16::from_float(points[i]).bits, expected[i] | sign) << points[i];
      points[i] = -points[i];
    }
  }
}

}  // namespace
}  // namespace treadle::test
