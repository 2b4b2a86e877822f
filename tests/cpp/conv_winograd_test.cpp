// Under Winograd too, a result depends only on the inputs that its definition names (promise 11).
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "base/fail.hpp"
#include "conv_case.hpp"
#include "runtime/cpu.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();

/// The value of `key` in a line of verbose output.
std::string field_of(const std::string& trace, const std::string& key) {
  const std::size_t at = trace.find(" " + key + "=");
  if (at == std::string::npos) return "absent";
  const std::size_t begin = at + key.size() + 2;
  return trace.substr(begin, trace.find(' ', begin) - begin);
}

/// Any layer that Winograd can take, in any layout, with f32 results.
ConvCase draw_winograd_layer(Random& random) {
  ConvGeometry geometry;
  do {
    geometry = ConvGeometry::draw(random, ConvKind::winograd, work_limit() / 3);
    if (random.one_in(4)) {  // Narrow groups, which are transformed side by side.
      geometry.spec.groups = random.between(2, 5);
      geometry.spec.in_channels = geometry.spec.groups * random.pick<Index>({3, 16});
      geometry.spec.out_channels = geometry.spec.groups * 16;
      geometry.input[0] = 1;
      geometry.input[1] = geometry.spec.in_channels;
    }
  } while (element_count(geometry.input) < 40 * geometry.spec.in_channels ||
           element_count(geometry.input) > work_limit() / 100 ||
           geometry.spec.in_channels * geometry.spec.out_channels == 0);
  geometry.spec.algorithm = ConvAlgorithm::winograd;
  geometry.spec.math = random.one_in(4) ? Math::bf16 : Math::f32;
  ConvCase layer(random, geometry,
                 random.pick({ImageLayout::channels_last, ImageLayout::channels_first}));
  // A stride of zero would make a box of the filter.
  layer.weight = Tensor(layer.weight.shape())
                     .assign(random.values(element_count(layer.weight.shape()),
                                           1 / root(layer.spec.in_channels * 9)));
  return layer;
}

/// Scales a few patches of pixels, in one channel or in all: to zero, to outliers, to NaN...
void spoil_patches(Random& random, Tensor& image, bool stays_finite) {
  const Dims& shape = image.shape();
  Values values = image.values();
  for (Index patches = random.between(1, 3); patches > 0; --patches) {
    const double wild = stays_finite ? 1e9 : random.pick<double>({NAN, unbounded});
    const double scale = random.pick({0.0, 0.0, 1e-6, 1e4, -1e7, wild, wild});
    Dims first = shape;
    Dims last = shape;
    const bool is_small_patch = random.one_in(2);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const Index end = shape[axis] - 1;
      first[axis] = random.pick({Index{0}, end, random.between(0, end), random.between(0, end)});
      last[axis] = is_small_patch || axis == 1 ? first[axis] : random.between(first[axis], end);
    }
    if (!random.one_in(3)) {
      first[1] = 0;
      last[1] = shape[1] - 1;
    }
    for (Index i = 0; i < std::ssize(values); ++i) {
      bool is_inside = true;
      Index rest = i;
      for (int axis = shape.rank() - 1; axis >= 0 && is_inside; --axis) {
        const Index at = rest % shape[axis];
        is_inside = at >= first[axis] && at <= last[axis];
        rest /= shape[axis];
      }
      if (is_inside && std::abs(values[i]) < 100) values[i] *= scale;
    }
  }
  image.assign(values);
}

/// Sums of these have sixth roots that are close to the largest term.
Values sixth_powers(Values values) {
  for (double& value : values) value = std::isfinite(value) ? std::pow(value, 6) : 0;
  return values;
}

/// Each result is within rounding of the size of its own terms, and exact if those are all zero.
testing::AssertionResult follows_its_terms(const Values& actual, const Values& expected,
                                           const Values& sums_of_sixth_powers) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double size = std::pow(sums_of_sixth_powers[i], 1.0 / 6);
    const double limit = size == 0 ? 0 : 1e-4 * size + 1e-6 * std::abs(expected[i]);
    const bool is_right = std::isnan(expected[i])   ? std::isnan(actual[i])
                          : std::isinf(expected[i]) ? actual[i] == expected[i]
                                                    : std::abs(actual[i] - expected[i]) <= limit;
    if (!is_right) {
      return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", expected "
                                         << expected[i] << " from terms of size " << size;
    }
  }
  return testing::AssertionSuccess();
}

void expect_forward_follows_windows(const ConvCase& layer, const Tensor& output) {
  const Values ones(element_count(layer.weight.shape()), 1);
  EXPECT_TRUE(follows_its_terms(output.values(), layer.expected_preactivation(),
                                ConvReference(layer.spec, layer.input.shape())
                                    .preactivation(sixth_powers(layer.input.values()), ones, {},
                                                   sixth_powers(layer.residual.values()))));
}

TEST(WinogradGuard, TheKernelRaisesEachPixelToItsLargestMagnitude) {
  for_each_seed(100, [](Random& random) {
    const Index pixels = random.between(1, 11);
    const Index channels = random.between(1, 50);
    Values values = random.values(pixels * channels);
    values[random.between(0, pixels * channels - 1)] = random.pick<double>({NAN, -NAN, -unbounded});
    const Tensor source = Tensor({pixels, channels}).assign(values);
    const Tensor largest = Tensor({pixels}).fill(0.5);
    active_kernels().pixel_magnitudes({pixels, channels, static_cast<float*>(source.view().data),
                                       channels, static_cast<float*>(largest.view().data)});
    Values expected(pixels, 0.5);
    values = source.values();
    for (Index i = 0; i < pixels * channels; ++i) {
      const double magnitude = std::isnan(values[i]) ? unbounded : std::abs(values[i]);
      expected[i / channels] = std::max(expected[i / channels], magnitude);
    }
    EXPECT_EQ(largest.values(), expected);
  });
}

TEST(WinogradGuard, AnOutputFollowsOnlyItsOwnWindow) {
  for_each_seed(80, [](Random& random) {
    ConvCase layer = draw_winograd_layer(random);
    spoil_patches(random, layer.input, false);
    SCOPED_TRACE(layer.description());
    Tensor output = layer.new_output(random);
    Tensor first_residual;
    if (random.one_in(4)) {
      layer.residual = output.assign(random.values(element_count(output.shape())));
      first_residual = Tensor(output.shape()).assign(output.values());
    }
    const std::string trace = verbose_output([&] {
      layer.forward(random.pick({Form::plain, Form::packed}), output,
                    TightContext(random, layer, Pass::forward).get());
    });
    EXPECT_TRUE(field_of(trace, "algorithm").starts_with("winograd")) << trace;
    layer.residual = first_residual;
    expect_forward_follows_windows(layer, output);
  });
}

TEST(WinogradGuard, AnInputGradientFollowsOnlyItsOwnWindow) {
  for_each_seed(50, [](Random& random) {
    ConvBackwardCase pass(random, draw_winograd_layer(random), BackwardCase::of_input);
    const ConvCase& layer = pass.layer;
    spoil_patches(random, pass.output_gradient, false);
    SCOPED_TRACE(pass.description());
    const std::string trace =
        verbose_output([&] { pass.run(TightContext(random, layer, Pass::backward).get()); });
    EXPECT_TRUE(field_of(trace, "algorithm").starts_with("winograd")) << trace;
    const ConvReference reference(layer.spec, layer.input.shape());
    const Values gradient = factor(pass.output_gradient, layer.spec.math);
    const Values weight = factor(layer.weight, layer.spec.math);
    EXPECT_TRUE(follows_its_terms(
        pass.input_gradient.values(), reference.input_gradient(gradient, weight),
        reference.input_gradient(sixth_powers(gradient), Values(weight.size(), 1))));
  });
}

TEST(WinogradGuard, AWeightGradientFollowsOnlyTheTermsOfItsTap) {
  for_each_seed(50, [](Random& random) {
    ConvBackwardCase pass(random, draw_winograd_layer(random), BackwardCase::of_weight);
    ConvCase& layer = pass.layer;
    // The factor that has no padding may meet the other's zeros, which the reference leaves out.
    spoil_patches(random, layer.input, layer.spec.transposed);
    spoil_patches(random, pass.output_gradient, !layer.spec.transposed);
    SCOPED_TRACE(pass.description());
    const std::string trace =
        verbose_output([&] { pass.run(TightContext(random, layer, Pass::backward).get()); });
    EXPECT_TRUE(field_of(trace, "weight_algorithm").starts_with("winograd")) << trace;

    const ConvReference reference(layer.spec, layer.input.shape());
    const Values gradient = factor(pass.output_gradient, layer.spec.math);
    const Values input = factor(layer.input, layer.spec.math);
    // Magnitudes are taken over the channels, so a tap has one size for all of them.
    Values sizes = reference.weight_gradient(sixth_powers(gradient), sixth_powers(input));
    const Index taps = element_count(layer.spec.kernel);
    for (Index i = taps; i < std::ssize(sizes); ++i) sizes[i % taps] += sizes[i];
    for (Index i = taps; i < std::ssize(sizes); ++i) sizes[i] = sizes[i % taps];
    EXPECT_TRUE(follows_its_terms(pass.weight_gradient.values(),
                                  reference.weight_gradient(gradient, input), sizes));
  });
}

TEST(ThreadsOfWinogradGuard, TrippedTilesAreTheSameToTheBit) {
  for_each_seed(12, [](Random& random) {
    ConvBackwardCase pass(random, draw_winograd_layer(random));
    spoil_patches(random, pass.layer.input, true);
    spoil_patches(random, pass.output_gradient, true);
    if (random.one_in(4)) pass.layer.weight.fill(0.1);
    SCOPED_TRACE(pass.description());
    const Form form = random.pick({Form::plain, Form::packed});
    Tensor output = pass.layer.new_output(random);
    expect_same_on_any_threads(random, [&](const Context& context) {
      output.erase();
      pass.layer.forward(form, output, context);
      return output.values();
    });
    expect_same_on_any_threads(random, [&](const Context& context) {
      pass.run(context);
      return pass.results();
    });
  });
}

/// Two groups of 16 channels, on an image of 4 x 4 tiles whose last ones are cut short.
class WinogradOnOneLayer : public testing::Test {
 protected:
  static constexpr Index side = 15;
  static constexpr Index pixels = side * side;
  static constexpr Index filter_weights = Index{16} * 9;

  /// Checks both forms of the weights, and returns the algorithm and the count of tripped tiles.
  std::string run_forward() {
    std::string outcomes[2];
    for (const Form form : {Form::plain, Form::packed}) {
      const Tensor output = layer.new_output(random);
      const std::string trace = verbose_output([&] { layer.forward(form, output); });
      expect_forward_follows_windows(layer, output);
      outcomes[form == Form::packed] =
          join(field_of(trace, "algorithm"), " ", field_of(trace, "tripped"));
    }
    EXPECT_EQ(outcomes[0], outcomes[1]);
    return outcomes[0];
  }

  /// On an image of ones, but for one element of the first group.
  std::string run_with_pixel(Index row, Index column, double value) {
    Values values(32 * pixels, 1);
    values[3 * pixels + row * side + column] = value;
    layer.input.assign(values);
    return run_forward();
  }

  /// With `change(weight, tap)` in place of each weight of one filter.
  std::string run_with_filter(double (*change)(double, Index)) {
    Values values = weights;
    for (Index i = 20 * filter_weights; i < 21 * filter_weights; ++i) {
      values[i] = change(values[i], i % 9);
    }
    layer.weight.assign(values);
    return run_forward();
  }

  Random random{1};
  ConvCase layer{random,
                 {{.in_channels = 32,
                   .out_channels = 32,
                   .kernel = {3, 3},
                   .padding = {1, 1},
                   .groups = 2,
                   .algorithm = ConvAlgorithm::winograd},
                  {1, 32, side, side}},
                 ImageLayout::channels_last};
  Values weights = random.values(32 * filter_weights, 0.1);

  void SetUp() override { layer.weight = Tensor(layer.weight.shape()).assign(weights); }
};

TEST_F(WinogradOnOneLayer, OnlyTheTilesAndTheGroupThatReadAnOutlierTrip) {
  EXPECT_EQ(run_forward(), "winograd_4x4 0");
  EXPECT_EQ(run_with_pixel(5, 5, 16), "winograd_4x4 0");
  EXPECT_EQ(run_with_pixel(5, 5, -17), "winograd_4x4 1");
  EXPECT_EQ(run_with_pixel(5, 7, NAN), "winograd_4x4 2");
  EXPECT_EQ(run_with_pixel(7, 8, -unbounded), "winograd_4x4 4");
  // Every window of the last tile holds this pixel, but for those past the edge.
  EXPECT_EQ(run_with_pixel(13, 13, 1e6), "winograd_4x4 0");
}

TEST_F(WinogradOnOneLayer, TilesOfZerosPassAndThoseThatCouldOverflowTrip) {
  layer.input.fill(0);
  EXPECT_EQ(run_forward(), "winograd_4x4 0");
  layer.input.assign(random.values(32 * pixels, 2e37));
  EXPECT_EQ(run_forward(), "winograd_4x4 32");
}

TEST_F(WinogradOnOneLayer, OneCountBoxOrMaskAmongTheFiltersRunsTheLayerDirectly) {
  EXPECT_EQ(run_with_filter([](double w, Index) { return std::round(20 * w); }), "direct 0");
  EXPECT_EQ(run_with_filter([](double, Index) { return 1.0 / 9; }), "direct 0");
  EXPECT_EQ(run_with_filter([](double w, Index tap) { return tap == 8 ? 0 : w; }), "direct 0");
  EXPECT_EQ(run_with_filter([](double w, Index) { return std::max(w, 0.0); }), "direct 0");
  EXPECT_EQ(run_with_filter([](double w, Index) { return std::abs(w); }), "winograd_4x4 0");
}

TEST_F(WinogradOnOneLayer, PrunedChannelsAreHarmless) {
  for (Index i = 0; i < std::ssize(weights); ++i) {
    if (i / 9 % 16 == 0) weights[i] = 0;
  }
  EXPECT_EQ(run_with_filter([](double, Index) { return 0.0; }), "winograd_4x4 0");
}

TEST_F(WinogradOnOneLayer, AWeightThatIsNotFiniteRunsTheLayerDirectly) {
  layer.spec.padding = layer.spec.padding_end = {0, 0};
  for (const double value : {double{NAN}, unbounded}) {
    weights.back() = value;
    layer.weight.assign(weights);
    EXPECT_EQ(run_forward(), "direct 0");
  }
}

TEST_F(WinogradOnOneLayer, TrippingAllocatesNothing) {
  run_with_pixel(7, 8, NAN);
  const ConvBackwardCase pass(random, layer);
  const Gradients gradients = pass.tensors();
  const Conv conv(layer.spec);
  const Tensor output = layer.new_output(random);
  TightContext forward(random, layer, Pass::forward);
  TightContext backward(random, layer, Pass::backward);
  const auto run_both = [&] {
    conv.forward(layer.input.view(), Weights{layer.weight.view()}, output.view(), forward.get());
    conv.backward(gradients, backward.get());
  };
  EXPECT_EQ(allocations_in(run_both), 0U);
  EXPECT_EQ(field_of(verbose_output(run_both), "weight_tripped"), "1");
}

TEST(WinogradGuard, BoxesThatTripAndBoxesThatPassAddUpToTheWeightGradient) {
  for (const Dims& kernel : {Dims{3}, Dims{3, 3}, Dims{2, 3, 3}}) {
    Random random(1);
    const Dims shapes[] = {{3, 5, 200}, {3, 5, 30, 30}, {3, 5, 2, 30, 30}};
    const ConvSpec spec{.in_channels = 5,
                        .out_channels = 9,
                        .kernel = kernel,
                        .algorithm = ConvAlgorithm::winograd};
    ConvBackwardCase pass(random,
                          {random, {spec, shapes[kernel.rank() - 1]}, ImageLayout::channels_last},
                          BackwardCase::of_weight);
    const auto tripped = [&] {
      const std::string trace = verbose_output([&] { pass.run(); });
      pass.expect_gradients();
      return field_of(trace, "weight_tripped");
    };
    EXPECT_EQ(tripped(), "0");
    // Only one tap reads the last pixel, and that meets a gradient of zero.
    Values input = pass.layer.input.values();
    input.back() = 1e9;
    pass.layer.input.assign(input);
    Values gradient = pass.output_gradient.values();
    const Index image = element_count(spatial_sizes(pass.output_gradient.shape()));
    for (Index channel = 0; channel < 9; ++channel) gradient.rbegin()[channel * image] = 0;
    pass.output_gradient.assign(gradient);
    EXPECT_EQ(tripped(), "1");
  }
}

TEST(WinogradGuard, AutomaticLeavesLinesOfTapsToTheDirectAlgorithm) {
  if (is_small()) GTEST_SKIP() << "Winograd pays only on a large layer.";
  Random random(1);
  for (const ConvGeometry& geometry :
       {ConvGeometry{{48, 48, {3}}, {1, 48, 400}}, ConvGeometry{{48, 48, {1, 3}}, {1, 48, 4, 100}},
        ConvGeometry{{48, 48, {2, 1, 3}}, {1, 48, 3, 2, 100}}}) {
    const ConvCase layer(random, geometry, ImageLayout::channels_last);
    const std::string trace = verbose_output([&] { layer.check_all_passes(random); });
    EXPECT_EQ(field_of(trace, "algorithm"), "direct");
    EXPECT_EQ(trace.find("winograd"), std::string::npos) << trace;
  }
}

}  // namespace
}  // namespace treadle::test
