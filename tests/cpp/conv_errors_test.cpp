// Conv refuses bad input, by name, before anything is written (promise 9 of the design).
#include <gtest/gtest.h>

#include "support/guarded_buffer.hpp"
#include "support/suite.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {
namespace {

class ConvErrors : public testing::Test {
 protected:
  using Words = std::initializer_list<std::string_view>;

  void TearDown() override {
    for (const Tensor* result : {&output, &input_gradient, &weight_gradient, &bias_gradient}) {
      EXPECT_TRUE(result->untouched());
    }
  }

  static void expect_spec_error(const ConvSpec& bad, Words words) {
    expect_error([&] { Conv(bad).spec(); }, words);
  }
  template <class Field>
  void expect_spec_error(Field ConvSpec::* field, const Field& value, Words words) const {
    ConvSpec bad = spec;
    bad.*field = value;
    expect_spec_error(bad, words);
  }

  /// Both forms of weights must refuse these.
  void expect_forward_error(const ConstTensorView& from, const TensorView& to, Words words,
                            const Context& context = {}, const Extras& extras = {}) const {
    expect_error([&] { conv.forward(from, packed, to, context, extras); }, words);
    expect_error([&] { conv.forward(from, Weights{weight.view()}, to, context, extras); }, words);
  }

  Gradients gradients() const {
    return {like_output.view(),    input.view(),           weight.view(),       like_output.view(),
            input_gradient.view(), weight_gradient.view(), bias_gradient.view()};
  }
  template <class View>
  void expect_backward_error(View Gradients::* field, const Tensor& tensor, Words words) const {
    Gradients bad = gradients();
    bad.*field = tensor.view();
    expect_error([&] { conv.backward(bad); }, words);
  }

  const ConvSpec spec{.in_channels = 6,
                      .out_channels = 10,
                      .kernel = {3, 2},
                      .groups = 2,
                      .activation = Activation::relu()};
  const Conv conv{spec};
  const Tensor input = Tensor({2, 6, 7, 9}).fill(1);
  const Tensor weight = Tensor({10, 3, 3, 2}).fill(1);
  const Tensor like_output = Tensor({2, 10, 5, 8}).fill(1);
  const PackedWeights packed = conv.pack(weight.view());
  const Tensor output{{2, 10, 5, 8}};
  const Tensor input_gradient{{2, 6, 7, 9}};
  const Tensor weight_gradient{{10, 3, 3, 2}};
  const Tensor bias_gradient{Dims{10}};
};

TEST_F(ConvErrors, Specs) {
  expect_spec_error(&ConvSpec::in_channels, Index{-6}, {"in_channels", "-6", "expected"});
  expect_spec_error(&ConvSpec::out_channels, Index{-2}, {"out_channels", "-2", "expected"});
  expect_spec_error(&ConvSpec::groups, Index{0}, {"groups", "0", "expected"});
  expect_spec_error(&ConvSpec::groups, Index{3}, {"groups", "3", "divisor", "10"});
  expect_spec_error(&ConvSpec::kernel, {}, {"kernel", "1, 2 or 3"});
  expect_spec_error(&ConvSpec::kernel, {1, 1, 1, 1}, {"kernel", "1, 2 or 3"});
  expect_spec_error(&ConvSpec::kernel, {3, 0}, {"kernel", "[3, 0]", "expected"});
  expect_spec_error(&ConvSpec::kernel, {2000, 2000}, {"kernel", "2000", "taps"});
  expect_spec_error(&ConvSpec::stride, {1}, {"stride", "[1]", "2 values"});
  expect_spec_error(&ConvSpec::stride, {1, 0}, {"stride", "[1, 0]", "expected"});
  expect_spec_error(&ConvSpec::dilation, {-1, 1}, {"dilation", "-1", "expected"});
  expect_spec_error(&ConvSpec::padding, {0, -1}, {"padding", "-1", "expected"});
  expect_spec_error(&ConvSpec::padding_end, {0, -1}, {"padding_end", "-1", "expected"});
  expect_spec_error(&ConvSpec::output_padding, {0, 1}, {"output_padding", "transposed"});
  expect_spec_error(&ConvSpec::activation, Activation::clamp(6, 2), {"activation", "[6, 2]"});
  expect_spec_error(&ConvSpec::weight_type, DataType{99}, {"weight_type", "9"});
  expect_spec_error(&ConvSpec::output_type, DataType{99}, {"output_type", "9"});
  expect_spec_error(&ConvSpec::math, Math{9}, {"math", "9"});
  expect_spec_error(&ConvSpec::algorithm, ConvAlgorithm{9}, {"algorithm", "9"});
  expect_spec_error({Index{1} << 40, Index{1} << 40, {1}}, {"weight", "too large"});
}

TEST_F(ConvErrors, AnAbsurdDilation) {
  constexpr Index absurd = Index{1} << 31;
  expect_spec_error({1, 1, {3}, {}, {absurd}, {absurd}}, {"dilation", "2147483648", "2^30"});
}

TEST_F(ConvErrors, AnAlgorithmThatDoesNotApply) {
  using enum ConvAlgorithm;
  expect_spec_error(&ConvSpec::algorithm, winograd, {"winograd", "[3, 2]", "expected"});
  expect_spec_error(
      {.in_channels = 4, .out_channels = 4, .kernel = {3}, .stride = {2}, .algorithm = winograd},
      {"winograd", "stride [2]"});
  expect_spec_error({.in_channels = 17, .out_channels = 4, .kernel = {3}, .algorithm = depthwise},
                    {"depthwise", "17 inputs"});
}

TEST_F(ConvErrors, Shapes) {
  const auto expect_shape_error = [&](const Conv& layer, const Dims& shape, Words words) {
    expect_error([&] { layer.output_shape(shape); }, words);
    expect_error([&] { layer.scratch_bytes(shape, 1); }, words);
  };
  expect_shape_error(conv, {6, 7, 9}, {"input", "[6, 7, 9]", "2 spatial axes"});
  expect_shape_error(conv, {2, 5, 7, 9}, {"input", "[2, 5, 7, 9]", "6 channels"});
  expect_shape_error(conv, {2, 6, 2, 9}, {"input", "[2, 6, 2, 9]", "kernel [3, 2]"});
  expect_shape_error(conv, {-2, 6, 7, 9}, {"input", "-2"});
  ConvSpec upward{.in_channels = 1, .out_channels = 1, .kernel = {2, 2}, .transposed = true};
  upward.padding = {2, 0};
  expect_shape_error(Conv(upward), {1, 1, 3, 3}, {"input", "padding [2, 0]"});
  upward.stride = {1 << 30, 1 << 30};
  expect_shape_error(Conv(upward), {1, 1, 9, 9}, {"output", "too large"});
  expect_error([&] { conv.scratch_bytes(input.shape(), 0); }, {"workers", "0"});
}

TEST_F(ConvErrors, Forward) {
  const Tensor other = Tensor({2, 10, 5, 7}).fill(1);
  expect_forward_error({}, output.view(), {"input"});
  expect_forward_error(like_output.view(), output.view(), {"input", "6 channels"});
  expect_forward_error(input.view(), {}, {"output"});
  expect_forward_error(input.view(), input_gradient.view(), {"output", "[2, 10, 5, 8]"});
  expect_forward_error(input.view(), Tensor(output.shape(), DataType::bf16).view(),
                       {"output", "bf16", "f32"});
  expect_forward_error(input.view(), output.view(), {"residual", "[2, 10, 5, 7]"}, {},
                       {.residual = other.view()});
  expect_forward_error(input.view(), output.view(), {"preactivation", "[2, 6, 7, 9]"}, {},
                       {.preactivation = input_gradient.view()});
  const GuardedBuffer little(8);
  expect_forward_error(input.view(), output.view(), {"scratch", "8"}, {.scratch = little.bytes()});
}

TEST_F(ConvErrors, Overlap) {
  expect_forward_error(output.viewed_as(input.shape(), dense_strides(input.shape())).view(),
                       output.view(), {"output", "input", "overlap"});
  expect_forward_error(input.view(), output.viewed_as(output.shape(), {0, 40, 8, 1}).view(),
                       {"output", "overlap"});
  expect_backward_error(&Gradients::input, input_gradient, {"input_gradient", "overlap"});
}

TEST_F(ConvErrors, WeightsAndPacking) {
  const auto expect_weights_error = [&](const Weights& bad, Words words) {
    expect_error([&] { conv.pack(bad.weight, bad.bias); }, words);
    expect_error([&] { conv.forward(input.view(), bad, output.view()); }, words);
  };
  expect_weights_error({}, {"weight"});
  expect_weights_error({Tensor({10, 6, 3, 2}).view()}, {"weight", "[10, 3, 3, 2]"});
  expect_weights_error({Tensor(weight.shape(), DataType::bf16).view()}, {"weight", "bf16"});
  expect_weights_error({weight.view(), Tensor(Dims{6}).view()}, {"bias", "[6]", "[10]"});
  const GuardedBuffer memory(conv.packed_bytes() - 1);
  expect_error([&] { conv.pack_into(memory.bytes(), weight.view()); }, {"memory", "expected"});

  expect_error([&] { conv.forward(input.view(), PackedWeights(), output.view()); }, {"packed"});
  ConvSpec other = spec;
  other.dilation = {2, 1};
  const PackedWeights foreign = Conv(other).pack(weight.view());
  expect_error([&] { conv.forward(input.view(), foreign, output.view()); },
               {"packed", "dilation=[2, 1]", "dilation=[1, 1]"});
}

TEST_F(ConvErrors, Backward) {
  const Tensor wrong({2, 6, 8, 9});
  expect_backward_error(&Gradients::output_gradient, {}, {"output_gradient"});
  expect_backward_error(&Gradients::output_gradient, input, {"output_gradient", "[2, 10, 5, 8]"});
  expect_backward_error(&Gradients::input, {}, {"input"});
  expect_backward_error(&Gradients::weight, {}, {"weight"});
  expect_backward_error(&Gradients::preactivation, {}, {"preactivation"});
  expect_backward_error(&Gradients::input_gradient, wrong, {"input_gradient", "[2, 6, 7, 9]"});
  expect_backward_error(&Gradients::weight_gradient, wrong, {"weight_gradient", "[10, 3, 3, 2]"});
  expect_backward_error(&Gradients::bias_gradient, wrong, {"bias_gradient", "[10]"});
  expect_backward_error(&Gradients::residual_gradient, wrong, {"residual_gradient"});
  const Gradients bias_alone{.output_gradient = input.view(),
                             .bias_gradient = bias_gradient.view()};
  expect_error([&] { conv.backward(bias_alone); }, {"output_gradient", "10 channels"});
  const GuardedBuffer little(8);
  expect_error([&] { conv.backward(gradients(), {.scratch = little.bytes()}); }, {"scratch", "8"});
}

}  // namespace
}  // namespace treadle::test
