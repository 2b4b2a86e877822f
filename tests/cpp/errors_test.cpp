// Bad input is refused, by name, before anything is written (promise 9 of the design).
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/executors.hpp"
#include "support/suite.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {
namespace {

class Errors : public testing::Test {
 protected:
  void TearDown() override {
    for (const Tensor* result : {&output, &input_gradient, &weight_gradient, &bias_gradient}) {
      EXPECT_TRUE(result->untouched());
    }
  }

  /// Both forms of weights must refuse these.
  void expect_forward_error(const ConstTensorView& from, const TensorView& to,
                            std::initializer_list<std::string_view> words,
                            const Context& context = {}, const Extras& extras = {}) const {
    expect_error([&] { linear.forward(from, packed, to, context, extras); }, words);
    expect_error([&] { linear.forward(from, Weights{weight.view()}, to, context, extras); }, words);
  }

  const Linear linear{{.in_features = 70, .out_features = 30, .activation = Activation::relu()}};
  const Tensor input = Tensor({50, 70}).fill(1);
  const Tensor weight = Tensor({30, 70}).fill(1);
  const Tensor like_output = Tensor({50, 30}).fill(1);
  const PackedWeights packed = linear.pack(weight.view());
  const Tensor output{{50, 30}};
  const Tensor input_gradient{{50, 70}};
  const Tensor weight_gradient{{30, 70}};
  const Tensor bias_gradient{Dims{30}};
};

TEST_F(Errors, Specs) {
  expect_error([] { Linear({-3, 4}).spec(); }, {"in_features", "-3", "expected"});
  expect_error([] { Linear({3, -4}).spec(); }, {"out_features", "-4", "expected"});
  expect_error([] { Linear({Index{1} << 40, Index{1} << 40}).spec(); }, {"too large"});
  expect_error([] { Linear({3, 4, Activation::clamp(6, 2)}).spec(); }, {"activation", "[6, 2]"});
  expect_error([] { Linear({3, 4, Activation::clamp(NAN, 2)}).spec(); }, {"activation", "nan"});
  expect_error([] { Linear({3, 4, {}, DataType{99}}).spec(); },
               {"weight", "9", "f32, bf16, f16 or s8"});
  expect_error([] { Matmul({Math{9}}).spec(); }, {"math", "9", "expected"});
  expect_error([] { Dims{1, 1, 1, 1, 1, 1, 1, 1, 1}.rank(); }, {"9 axes", "8"});
}

TEST_F(Errors, ShapesAndTypesOfForward) {
  const TensorView& x = input.view();
  const TensorView& y = output.view();
  expect_forward_error(Tensor({50, 71}).view(), y, {"input", "[50, 71]", "70"});
  expect_forward_error({}, y, {"input", "missing"});
  expect_forward_error(x, {}, {"output", "missing"});
  expect_forward_error(x, {y.data, y.type, {49, 30}, y.strides},
                       {"output", "[49, 30]", "[50, 30]"});
  expect_forward_error(x, {y.data, DataType::bf16, y.shape, y.strides},
                       {"output", "bf16", "expected f32"});
  expect_forward_error(x, y, {"residual", "[50, 70]", "[50, 30]"}, {}, {.residual = x});
  expect_forward_error(x, y, {"preactivation", "[30, 70]", "[50, 30]"}, {},
                       {.preactivation = weight_gradient.view()});
}

TEST_F(Errors, ViewsOfImpossibleMemory) {
  const TensorView& x = input.view();
  const TensorView& y = output.view();
  expect_forward_error({nullptr, x.type, x.shape, x.strides}, y, {"input", "null"});
  expect_forward_error({x.data, x.type, {-50, 70}, x.strides}, y, {"input", "[-50, 70]"});
  expect_forward_error({x.data, x.type, x.shape, {1}}, y, {"input", "strides"});
  expect_forward_error({x.data, x.type, x.shape, {Index{1} << 62, 1}}, y, {"input", "strides"});
  expect_forward_error({static_cast<char*>(x.data) + 1, x.type, x.shape, x.strides}, y,
                       {"input", "misaligned"});
  expect_forward_error({x.data, x.type, {5, 10, 70}, {70, 350, 1}},
                       {y.data, y.type, {5, 10, 30}, {300, 30, 1}}, {"input", "one stride"});
}

TEST_F(Errors, Overlaps) {
  const TensorView& y = output.view();
  expect_forward_error(input.view(), {y.data, y.type, y.shape, {0, 1}}, {"output", "itself"});
  expect_forward_error(input_gradient.view(), input_gradient.viewed_as(y.shape, y.strides).view(),
                       {"output", "overlaps", "input"});
  expect_forward_error(input.view(), y, {"overlaps", "preactivation"}, {}, {.preactivation = y});
  expect_forward_error(input.view(), y, {"overlaps", "residual"}, {},
                       {.residual = {y.data, y.type, y.shape, {1, 50}}});
}

TEST_F(Errors, Contexts) {
  std::byte little[8];
  TestExecutor nobody(0);
  const Tensor halves = Tensor(input.shape(), DataType::bf16).fill(1);
  expect_forward_error(halves.view(), output.view(), {"scratch", "8 bytes", "expected"},
                       {.scratch = little});
  expect_forward_error(input.view(), output.view(), {"threads", "-1"}, {.threads = -1});
  expect_forward_error(input.view(), output.view(), {"concurrency", "0"}, {.executor = &nobody});
  expect_error([&] { linear.scratch_bytes(-1, 1); }, {"rows", "-1"});
  expect_error([&] { linear.scratch_bytes(1, 0); }, {"workers", "0"});
}

TEST_F(Errors, Weights) {
  const auto expect_refused = [&](const Weights& weights,
                                  std::initializer_list<std::string_view> words) {
    expect_error([&] { linear.pack(weights.weight, weights.bias); }, words);
    expect_error([&] { linear.forward(input.view(), weights, output.view()); }, words);
  };
  expect_refused({}, {"weight", "missing"});
  expect_refused({Tensor({70, 30}).view()}, {"weight", "[70, 30]", "[30, 70]"});
  expect_refused({Tensor({30, 70}, DataType::bf16).view()}, {"weight", "bf16", "expected f32"});
  expect_refused({weight.view(), Tensor({31}).view()}, {"bias", "[31]", "[30]"});

  const GuardedBuffer memory(linear.packed_bytes() - 1);
  expect_error([&] { linear.pack_into(memory.bytes(), weight.view()); },
               {"memory", std::to_string(linear.packed_bytes())});
  EXPECT_EQ(std::ranges::count(memory.bytes(), std::byte{0}), std::ssize(memory.bytes()));
}

TEST_F(Errors, PackedWeightsOfAnotherOrigin) {
  const auto expect_refused = [&](const PackedWeights& weights) {
    expect_error([&] { linear.forward(input.view(), weights, output.view()); }, {"weights"});
  };
  expect_refused({});
  expect_refused(PackedWeights(packed.bytes().first(10)));
  expect_refused(PackedWeights(packed.bytes().first(packed.bytes().size() / 2)));
  expect_refused(PackedWeights(nan_buffer(linear.packed_bytes()).bytes()));
  expect_refused(Linear({30, 70}).pack(weight.viewed_as({70, 30}, {1, 70}).view()));

  LinearSpec rounding = linear.spec();
  rounding.math = Math::bf16;
  expect_refused(Linear(rounding).pack(weight.view()));

  // The tag spells out the ISA, so bytes from another can be imitated.
  const GuardedBuffer memory(linear.packed_bytes());
  const PackedWeights foreign = linear.pack_into(memory.bytes(), weight.view());
  const auto name = std::ranges::search(memory.bytes(), std::as_bytes(std::span(isa())));
  ASSERT_FALSE(name.empty());
  name.front() = std::byte{'?'};
  expect_refused(foreign);
}

TEST_F(Errors, Backward) {
  const Gradients good{.output_gradient = like_output.view(),
                       .input = input.view(),
                       .weight = weight.view(),
                       .preactivation = like_output.view(),
                       .input_gradient = input_gradient.view(),
                       .weight_gradient = weight_gradient.view(),
                       .bias_gradient = bias_gradient.view(),
                       .residual_gradient = output.view()};
  const auto expect_refused = [&](auto field, const TensorView& replacement,
                                  std::initializer_list<std::string_view> words) {
    Gradients bad = good;
    bad.*field = replacement;
    expect_error([&] { linear.backward(bad); }, words);
  };
  expect_refused(&Gradients::output_gradient, {}, {"output_gradient", "missing"});
  expect_refused(&Gradients::input, {}, {"input", "missing"});
  expect_refused(&Gradients::weight, {}, {"weight", "missing"});
  expect_refused(&Gradients::preactivation, {}, {"preactivation", "missing"});

  const Tensor wrong({7, 9});
  expect_refused(&Gradients::output_gradient, wrong.view(), {"output_gradient", "[7, 9]", "30"});
  expect_refused(&Gradients::input_gradient, wrong.view(),
                 {"input_gradient", "[7, 9]", "[50, 70]"});
  expect_refused(&Gradients::weight_gradient, wrong.view(), {"weight_gradient", "[30, 70]"});
  expect_refused(&Gradients::bias_gradient, wrong.view(), {"bias_gradient", "[7, 9]", "[30]"});
  expect_refused(&Gradients::residual_gradient, wrong.view(), {"residual_gradient", "[50, 30]"});
  expect_refused(&Gradients::weight, weight_gradient.view(), {"weight_gradient", "overlaps"});
}

TEST_F(Errors, Matmul) {
  const auto expect_refused = [&](const Tensor& left, const Tensor& right, const TensorView& to,
                                  std::initializer_list<std::string_view> words) {
    expect_error([&] { Matmul().forward(left.view(), right.view(), to); }, words);
  };
  const Tensor right = weight.viewed_as({70, 30}, {1, 70});
  const TensorView& y = output.view();
  expect_refused(Tensor({70}), right, y, {"left", "[70]", "2 or more"});
  expect_refused(input, {}, y, {"right", "missing"});
  expect_refused(input, weight, y, {"right", "[30, 70]", "70"});
  expect_refused(Tensor({2, 50, 70}), Tensor({3, 70, 30}), y, {"[2, 50, 70]", "[3, 70, 30]"});
  expect_refused(input, right, input_gradient.view(), {"output", "[50, 70]", "[50, 30]"});
  expect_refused(input, right, {y.data, DataType::bf16, y.shape, y.strides},
                 {"output", "bf16", "f32"});
  expect_refused(output, Tensor({30, 30}), y, {"output", "overlaps", "left"});
}

}  // namespace
}  // namespace treadle::test
