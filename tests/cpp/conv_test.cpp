// Conv gives the right values, by each algorithm (promises 5, 6 and 8 of the design).
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.hpp"
#include "conv_case.hpp"
#include "runtime/cpu.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

void check_conv_forward(Random& random, ConvCase layer) {
  SCOPED_TRACE(layer.description());
  EXPECT_EQ(Conv(layer.spec).output_shape(layer.input.shape()), layer.output_shape());
  Tensor output = layer.new_output(random);
  Tensor preactivation;
  if (random.one_in(3)) {
    preactivation = output_image(random, output.shape(), layer.draw_type(random), layer.layout);
  }
  const bool in_place = random.one_in(6);
  Tensor first_residual = layer.residual;
  if (in_place) {
    layer.residual = output.assign(random.values(element_count(output.shape())));
    first_residual = Tensor(output.shape()).assign(output.values());
  }
  const Form form = random.pick({Form::plain, Form::packed});
  layer.forward(form, output, TightContext(random, layer, Pass::forward).get(), preactivation);

  layer.residual = first_residual;
  SCOPED_TRACE(join(form == Form::plain ? "plain" : "packed", in_place ? ", in place" : ""));
  layer.expect_forward(output, preactivation);
}

void check_conv_backward(Random& random, const ConvCase& layer, Index wanted) {
  ConvBackwardCase pass(random, layer, wanted, random.one_in(3));
  SCOPED_TRACE(pass.description());
  pass.run(TightContext(random, layer, Pass::backward).get());
  pass.expect_gradients();
}

class ConvKinds : public testing::TestWithParam<ConvKind> {
 protected:
  static ConvCase draw(Random& random) {
    return {random, ConvGeometry::draw(random, GetParam(), work_limit())};
  }
};

TEST_P(ConvKinds, ForwardMatchesTheReference) {
  for_each_seed(60, [](Random& random) { check_conv_forward(random, draw(random)); });
}

TEST_P(ConvKinds, GradientsMatchTheReference) {
  for_each_seed(48, [](Random& random) {
    const ConvCase layer = draw(random);
    const Index one = Index{1} << random.between(0, 3);
    check_conv_backward(random, layer, random.one_in(3) ? one : Index{BackwardCase::all});
  });
}

std::string kind_name(const testing::TestParamInfo<ConvKind>& kind) {
  return std::array{"General",   "Pointwise",    "FirstLayer", "ManyTaps",
                    "Depthwise", "NarrowGroups", "Winograd"}[kind.index];
}

INSTANTIATE_TEST_SUITE_P(Conv, ConvKinds,
                         testing::Values(ConvKind::general, ConvKind::pointwise,
                                         ConvKind::first_layer, ConvKind::many_taps,
                                         ConvKind::depthwise, ConvKind::narrow_groups,
                                         ConvKind::winograd),
                         kind_name);

// Past what the random cases afford: several blocks of both channels, or several slices of pixels.
TEST(Conv, LargeLayersMatchTheReference) {
  using enum ConvAlgorithm;
  const ConvGeometry geometries[] = {
      {{.in_channels = 130, .out_channels = 270, .kernel = {3, 3}, .algorithm = direct},
       {1, 130, 7, 8}},
      {{.in_channels = 135, .out_channels = 150, .kernel = {3, 3}, .algorithm = winograd},
       {1, 135, 11, 12}},
      {{.in_channels = 1100, .out_channels = 9, .kernel = {3}, .algorithm = winograd},
       {2, 1100, 19}},
      {{.in_channels = 5, .out_channels = 17, .kernel = {3, 3}, .algorithm = winograd},
       {2, 5, 50, 70}},
      {{.in_channels = 1040, .out_channels = 1040, .kernel = {3, 3}, .groups = 1040},
       {1, 1040, 9, 12}},
      {{.in_channels = 8, .out_channels = 8, .kernel = {3, 3}, .padding = {1, 1}, .groups = 8},
       {3, 8, 30, 120}}};
  for_each_seed(is_small() ? 0 : 1, [&](Random& random) {
    for (const ConvGeometry& geometry : geometries) {
      const ConvCase layer(random, geometry, ImageLayout::mixed);
      check_conv_forward(random, layer);
      check_conv_backward(random, layer, BackwardCase::all);
    }
  });
}

// Each of these is read where it lies, up to the last byte of the tensor.
TEST(Conv, DepthwiseLayersOfAnyWidthAndTypeMatchTheReference) {
  for_each_seed(60, [](Random& random) {
    const Index channels = random.pick<Index>({2, 3, 7, 12, 16, 20, 67});
    const Index taps = random.pick<Index>({3, 3, 3, 5, 7});
    const Index stride = random.between(1, 2);
    const Index padding = random.between(0, 3);
    const DataType type = random.type();
    const ConvSpec spec{
        .in_channels = channels,
        .out_channels = channels,
        .kernel = {taps, taps},
        .stride = {stride, stride},
        .padding = {padding, padding},
        .groups = channels,
        .transposed = random.one_in(4),
        .activation = random.pick({Activation{}, Activation::relu(), Activation::gelu()}),
        .weight_type = type,
        .math = type == DataType::f32    ? Math::f32
                : type == DataType::bf16 ? Math::bf16
                                         : Math::f16,
        .output_type = random.one_in(4) ? DataType::f32 : type};
    const Dims input{2, channels, random.between(7, 9), random.between(7, 20)};
    ConvCase(random, {spec, input}, ImageLayout::channels_last).check_all_passes(random);
  });
}

// A tile takes several of these groups, as many as the workers leave it.
TEST(Conv, ManySmallGroupsMatchTheReference) {
  for_each_seed(30, [](Random& random) {
    const Index groups = random.between(3, 19);
    const Index taps = random.pick<Index>({1, 3, 5});
    const Index stride = random.between(1, 2);
    const ConvSpec spec{.in_channels = groups * random.between(2, 12),
                        .out_channels = groups * random.pick<Index>({3, 5, 16, 21}),
                        .kernel = {taps, taps},
                        .stride = {stride, stride},
                        .padding = {taps / 2, taps / 2},
                        .groups = groups,
                        .transposed = random.one_in(4),
                        .activation = random.pick({Activation{}, Activation::gelu()}),
                        .math = random.pick({Math::f32, Math::bf16}),
                        .output_type = random.type(),
                        .algorithm = ConvAlgorithm::direct};
    const Dims input{random.between(1, 2), spec.in_channels, random.between(1, 4), 3};
    ConvCase(random, {spec, input}, random.pick({ImageLayout::channels_last, ImageLayout::mixed}))
        .check_all_passes(random);
  });
}

TEST(Conv, TheBatchOrEitherSideOfAGroupMayBeEmpty) {
  Random random(1);
  for (const Index batch : {0, 2}) {
    for (const Index inputs : {0, 1, 3}) {
      for (const Index outputs : {0, 1, 3}) {
        for (const Index groups : {1, 2}) {
          ConvSpec spec{groups * inputs, groups * outputs, {random.pick({1, 3})}};
          spec.groups = groups;
          spec.transposed = random.one_in(2);
          const ConvCase layer(random, {spec, {batch, spec.in_channels, 5}}, ImageLayout::mixed);
          check_conv_forward(random, layer);
          check_conv_backward(random, layer, BackwardCase::all);
        }
      }
    }
  }
}

TEST(Conv, EveryActivationTakesAResidualAndGivesItsPreactivation) {
  Random random(1);
  for (const Activation& activation : activations) {
    for (const ConvKind kind :
         {ConvKind::general, ConvKind::pointwise, ConvKind::depthwise, ConvKind::winograd}) {
      ConvGeometry geometry = ConvGeometry::draw(random, kind, 300'000);
      geometry.spec.activation = activation;
      ConvCase layer(random, geometry, ImageLayout::mixed);
      layer.residual = input_image(random, layer.output_shape(), DataType::f32, layer.layout);
      SCOPED_TRACE(layer.description());
      const Tensor output = layer.new_output(random);
      const Tensor preactivation = layer.new_output(random);
      layer.forward(Form::packed, output, {}, preactivation);
      layer.expect_forward(output, preactivation);
      check_conv_backward(random, layer, BackwardCase::all);
    }
  }
}

/// Checks all passes, and returns their verbose output.
std::string traced_passes(const ConvSpec& spec, const Dims& input) {
  Random random(1);
  const ConvCase layer(random, {spec, input}, ImageLayout::channels_last);
  return verbose_output([&] { layer.check_all_passes(random); });
}

/// Of the forward pass on plain and on packed weights, and of the input and weight gradients.
std::string algorithms_of(const ConvSpec& spec, const Dims& input) {
  const std::string trace = traced_passes(spec, input);
  const std::string key = "algorithm=";
  std::string names;
  for (std::size_t at = trace.find(key); at != std::string::npos; at = trace.find(key, at)) {
    at += key.size();
    names += (names.empty() ? "" : " ") + trace.substr(at, trace.find(' ', at) - at);
  }
  return names;
}

std::string in_all_passes(const char* name) { return join(name, " ", name, " ", name, " ", name); }

TEST(Conv, EachAlgorithmRunsAndIsNamed) {
  EXPECT_EQ(algorithms_of({24, 40, {1, 1}}, {2, 24, 5, 6}), "pointwise pointwise pointwise direct");
  ConvSpec thin{3, 16, {5, 5}};
  EXPECT_EQ(algorithms_of(thin, {1, 3, 9, 9}), "first_layer first_layer last_layer direct");
  std::swap(thin.in_channels, thin.out_channels);
  thin.transposed = true;
  EXPECT_EQ(algorithms_of(thin, {1, 16, 9, 9}), "last_layer last_layer first_layer direct");
  EXPECT_EQ(algorithms_of({20, 24, {3, 3}, {2, 2}}, {1, 20, 9, 9}), in_all_passes("direct"));
  ConvSpec grouped{.in_channels = 32, .out_channels = 32, .kernel = {3, 3}, .groups = 32};
  EXPECT_EQ(algorithms_of(grouped, {1, 32, 9, 9}), in_all_passes("depthwise"));
  grouped.groups = 16;
  EXPECT_EQ(algorithms_of(grouped, {1, 32, 9, 9}), in_all_passes("narrow_groups"));
  grouped.algorithm = ConvAlgorithm::direct;
  EXPECT_EQ(algorithms_of(grouped, {1, 32, 9, 9}), in_all_passes("direct"));

  ConvSpec spec{.in_channels = 9, .out_channels = 7, .kernel = {3, 3}, .padding = {1, 1}};
  spec.algorithm = ConvAlgorithm::winograd;
  EXPECT_EQ(algorithms_of(spec, {2, 9, 24, 24}), in_all_passes("winograd_4x4"));
  EXPECT_EQ(algorithms_of(spec, {9, 9, 2, 2}), in_all_passes("winograd_2x2"));
  spec.kernel = {3};
  spec.padding = {1};
  EXPECT_EQ(algorithms_of(spec, {2, 9, 50}), in_all_passes("winograd_4"));
}

TEST(Conv, FewOutputsOfManyInputsTakeALineOfTapsAtATime) {
  for_each_seed(6, [](Random& random) {
    const ConvSpec spec{.in_channels = random.between(40, 80),
                        .out_channels = random.between(1, 2),
                        .kernel = {3, random.between(5, 7)},
                        .stride = {random.between(1, 2), 1},
                        .padding = {1, random.between(0, 8)}};
    EXPECT_TRUE(algorithms_of(spec, {1, spec.in_channels, 4, random.between(7, 20)})
                    .starts_with("last_layer last_layer"));
  });
}

TEST(Conv, FewOutputsOfAnyInputsTakeNarrowTiles) {
  for_each_seed(12, [](Random& random) {
    const ConvSpec spec{.in_channels = random.between(40, 140),
                        .out_channels = random.between(1, 4),
                        .kernel = {random.between(1, 4), random.between(2, 4)},
                        .stride = {random.between(1, 2), 2},
                        .padding = {random.between(0, 2), random.between(0, 2)}};
    const std::string trace = traced_passes(spec, {2, spec.in_channels, 5, random.between(4, 20)});
    EXPECT_EQ(trace.find("kernel=fma_narrow") != std::string::npos, active_kernels().lanes > 4);
  });
}

// A single channel would otherwise be a first layer.
TEST(Conv, FewChannelsPutSeveralPixelsInAVector) {
  for_each_seed(20, [](Random& random) {
    const Index channels = random.between(1, active_kernels().lanes / 3);
    const ConvSpec spec{.in_channels = channels,
                        .out_channels = channels,
                        .kernel = {random.between(4, 7), random.between(4, 7)},
                        .stride = {random.between(1, 2), 1},
                        .dilation = {1, random.between(1, 3)},
                        .padding = {random.between(2, 4), random.between(9, 12)},
                        .groups = channels};
    EXPECT_TRUE(algorithms_of(spec, {2, channels, 6, random.between(1, 130)})
                    .starts_with("depthwise depthwise"));
  });
}

// Four of these groups are transformed side by side, so the last step is short.
TEST(Conv, WinogradKeepsNarrowGroupsApart) {
  const ConvSpec spec{.in_channels = 5 * 9,
                      .out_channels = 5 * 16,
                      .kernel = {3, 3},
                      .groups = 5,
                      .algorithm = ConvAlgorithm::winograd};
  EXPECT_TRUE(algorithms_of(spec, {1, 5 * 9, 10, 14}).starts_with("winograd"));
}

TEST(Conv, WinogradIsChosenUnlessTurnedOff) {
  if (is_small()) GTEST_SKIP() << "Winograd pays only on a large layer.";
  ConvSpec spec{.in_channels = 48, .out_channels = 48, .kernel = {3, 3}, .padding = {1, 1}};
  EXPECT_EQ(algorithms_of(spec, {1, 48, 24, 24}), in_all_passes("winograd_4x4"));
  spec.winograd = false;
  EXPECT_EQ(algorithms_of(spec, {1, 48, 24, 24}), in_all_passes("direct"));
}

/// In f32 and with no Winograd, on whole numbers that bf16 holds, so in any arithmetic.
ConvBackwardCase draw_integer_case(Random& random) {
  ConvGeometry geometry = ConvGeometry::draw(random, work_limit() / 6);
  ConvSpec& spec = geometry.spec;
  if (spec.algorithm == ConvAlgorithm::winograd) spec.algorithm = ConvAlgorithm::automatic;
  spec.winograd = false;
  spec.math = random.math();
  const ImageLayout layout = random.pick({ImageLayout::channels_last, ImageLayout::mixed});
  ConvBackwardCase pass(random, {random, geometry, layout});
  ConvCase& layer = pass.layer;
  for (Tensor* tensor : {&layer.input, &layer.weight, &layer.bias, &pass.output_gradient}) {
    tensor->assign(random.integers(element_count(tensor->shape()), 7));
  }
  return pass;
}

/// Returns the reference's weight gradient, and leaves that to the caller.
Values expect_exact_data_passes(Random& random, ConvBackwardCase& pass) {
  const ConvCase& layer = pass.layer;
  const Tensor output = layer.new_output(random);
  layer.forward(random.pick({Form::plain, Form::packed}), output);
  EXPECT_TRUE(same_values(output.values(), layer.expected_preactivation()));
  pass.run();
  const ConvReference reference(layer.spec, layer.input.shape());
  const Values gradient = pass.output_gradient.values();
  EXPECT_TRUE(same_values(pass.input_gradient.values(),
                          reference.input_gradient(gradient, layer.weight.values())));
  EXPECT_TRUE(same_values(pass.bias_gradient.values(), reference.bias_gradient(gradient)));
  return reference.weight_gradient(gradient, layer.input.values());
}

TEST(Conv, SmallIntegersAreExactOffWinograd) {
  for_each_seed(45, [](Random& random) {
    ConvBackwardCase pass = draw_integer_case(random);
    SCOPED_TRACE(pass.description());
    const Values expected = expect_exact_data_passes(random, pass);
    EXPECT_TRUE(same_values(pass.weight_gradient.values(), expected));
  });
}

void spoil_one_element(Random& random, Tensor& tensor) {
  Values values = tensor.values();
  if (values.empty()) return;
  const Index place = random.between(0, std::ssize(values) - 1);
  values[place] = random.pick({NAN, infinity, -infinity});
  tensor.assign(values);
}

TEST(Conv, NanAndInfinityReachOnlyTheirOwnSumsOffWinograd) {
  for_each_seed(45, [](Random& random) {
    ConvBackwardCase pass = draw_integer_case(random);
    SCOPED_TRACE(pass.description());
    const bool spoils_input = random.one_in(2);
    spoil_one_element(random, spoils_input ? pass.layer.input : pass.output_gradient);
    const Values expected = expect_exact_data_passes(random, pass);
    // The factor that has no padding may meet the other's zeros, which the reference leaves out.
    if (spoils_input != pass.layer.spec.transposed) {
      EXPECT_TRUE(same_values(pass.weight_gradient.values(), expected));
    }
  });
}

// Positive terms, so that one long chain would lose digits at every step.
TEST(Conv, AWeightGradientOfAMillionTermsKeepsItsAccuracy) {
  using enum ConvAlgorithm;
  Random random(1);
  const Dims shape{is_small() ? 1 : 16, 1, 256, 256};
  ConvBackwardCase pass(random, {random, {{1, 1, {1, 3}}, shape}, ImageLayout::channels_last},
                        BackwardCase::of_weight | BackwardCase::of_bias);
  for (const Tensor* tensor : {&pass.layer.input, &pass.output_gradient}) {
    auto* value = static_cast<float*>(tensor->view().data);
    for (const float* end = value + element_count(tensor->shape()); value != end; ++value) {
      *value += 2;
    }
  }
  const ConvReference reference(pass.layer.spec, shape);
  const Values gradient = pass.output_gradient.values();
  const Values expected = reference.weight_gradient(gradient, pass.layer.input.values());
  for (const ConvAlgorithm algorithm : {direct, depthwise, winograd}) {
    pass.layer.spec.algorithm = algorithm;
    SCOPED_TRACE(pass.description());
    pass.run();
    pass.layer.expect_close("weight gradient", pass.weight_gradient, expected, DataType::f32, 0);
  }
  expect_result("bias gradient", pass.bias_gradient, reference.bias_gradient(gradient),
                DataType::f32, 0);
}

// Equal terms round the same way every time, which is the worst case of a long chain.
TEST(Conv, LongDepthwiseSumsOfEqualTermsKeepTheirAccuracy) {
  constexpr Index channels = 16;
  static constexpr float value = 0.1F;
  const auto expect_sums_of = [](const std::vector<float>& sums, Index terms) {
    const double expected = double(terms) * value * value;
    for (const float sum : sums) ASSERT_NEAR(sum, expected, 1e-5 * expected);
  };
  const auto repeated = [](const Dims& shape) {
    return ConstTensorView(&value, shape, {0, 0, 0, 0});
  };
  for (const Dims& kernel : {Dims{1, 16384}, Dims{31, 31}}) {
    const Conv conv(
        {.in_channels = channels, .out_channels = channels, .kernel = kernel, .groups = channels});
    std::vector<float> output(channels);
    conv.forward(repeated({1, channels, kernel[0], kernel[1]}),
                 Weights{repeated({channels, 1, kernel[0], kernel[1]})},
                 {output.data(), {1, channels, 1, 1}});
    expect_sums_of(output, kernel[0] * kernel[1]);
  }
  const Index side = is_small() ? 64 : 384;
  const Conv conv(
      {.in_channels = channels, .out_channels = channels, .kernel = {5, 5}, .groups = channels});
  std::vector<float> gradient(channels * 25);
  conv.backward({.output_gradient = repeated({2, channels, side, side}),
                 .input = repeated({2, channels, side + 4, side + 4}),
                 .weight_gradient = {gradient.data(), {channels, 1, 5, 5}}});
  expect_sums_of(gradient, 2 * side * side);
}

}  // namespace
}  // namespace treadle::test
