// Dense tensors past 2 GiB. An input is zeros but for its last rows, which must give what they give
// alone. Pages that are only read take no memory.
#include <algorithm>

#include "graph_case.hpp"
#include "rnn_case.hpp"
#include "support/compare.hpp"
#include "treadle/matmul.hpp"

namespace treadle::test {
namespace {

constexpr Index row_width = 512;
constexpr Index many_rows = (Index{1} << 31) / (row_width * 4) + 1024;

Tensor zeros(const Dims& shape) {
  return Tensor::sparse(shape, DataType::f32, dense_strides(shape));
}

float* end_of(const Tensor& tensor) {
  return static_cast<float*>(tensor.view().data) + element_count(tensor.shape());
}

/// With `length` in place of the tail's first size.
Tensor ending_in(const Tensor& tail, Index length) {
  Dims shape = tail.shape();
  shape[0] = length;
  Tensor whole = zeros(shape);
  const Values values = tail.values();
  std::ranges::copy(values, end_of(whole) - values.size());
  return whole;
}

void expect_ending(const Tensor& whole, const Values& tail) {
  EXPECT_TRUE(is_close({end_of(whole) - tail.size(), end_of(whole)}, tail, f32_accuracy));
}

TEST(Past2GiB, LinearAndMatmul) {
  Random random(1);
  for (const LinearSpec& spec : {LinearSpec{row_width, 3}, LinearSpec{3, row_width}}) {
    const LinearCase layer(random, spec, 4);
    const Linear linear(spec);
    const Tensor input = ending_in(layer.input, many_rows);
    const Tensor output = zeros({many_rows, spec.out_features});
    linear.forward(input.view(), linear.pack(layer.weight.view(), layer.bias.view()),
                   output.view());
    expect_ending(output, layer.expected_preactivation());

    LinearCase unbiased = layer;
    unbiased.bias = {};
    const Tensor right =
        layer.weight.viewed_as({spec.in_features, spec.out_features}, {1, spec.in_features});
    Matmul().forward(input.view(), right.view(), output.view());
    expect_ending(output, unbiased.expected_preactivation());

    BackwardCase pass(random, layer, BackwardCase::of_input | BackwardCase::of_weight, false);
    pass.input_gradient = Tensor(layer.input.shape());
    pass.weight_gradient = Tensor(layer.weight.shape());
    pass.run();
    const Tensor output_gradient = ending_in(pass.output_gradient, many_rows);
    const Tensor input_gradient = zeros(input.shape());
    const Tensor weight_gradient(layer.weight.shape());
    linear.backward({.output_gradient = output_gradient.view(),
                     .input = input.view(),
                     .weight = layer.weight.view(),
                     .input_gradient = input_gradient.view(),
                     .weight_gradient = weight_gradient.view()});
    expect_ending(input_gradient, pass.input_gradient.values());
    expect_ending(weight_gradient, pass.weight_gradient.values());
  }
}

// With no bias and no first state, the states stay zero until the last steps.
TEST(Past2GiB, RnnAndItsWorkspace) {
  Random random(1);
  constexpr Index batch = 64;
  RnnCase layer(random, {Cell::lstm, row_width, 2}, {3, batch});
  layer.weights[0][input_bias] = layer.weights[0][hidden_bias] = {};
  layer.inputs[1] = layer.inputs[2] = {};
  layer.expect_right(Form::plain);

  const Index steps = many_rows / batch;
  const Rnn rnn(layer.spec);
  const auto weights = layer.weight_views();
  const GuardedBuffer workspace(rnn.workspace_bytes(many_rows));
  const Tensor input = ending_in(layer.inputs[0], steps);
  const Tensor output = zeros({steps, batch, 2});
  rnn.forward(input.view(), weights, output.view(), {}, {.workspace = workspace.bytes()});
  expect_ending(output, layer.outputs[0].values());

  const Tensor output_gradient = ending_in(layer.output_gradients[0], steps);
  const Tensor input_gradient = zeros(input.shape());
  const Tensor weight_gradient(layer.weights[0][input_weight].shape());
  const RnnWeightGradients weight_gradients[] = {{weight_gradient.view()}};
  RnnGradients tensors = layer.gradients();
  tensors.workspace = workspace.bytes();
  tensors.weights = weights;
  tensors.weight_gradients = weight_gradients;
  tensors.output_gradient = output_gradient.view();
  tensors.input_gradient = input_gradient.view();
  rnn.backward(tensors);
  expect_ending(input_gradient, layer.input_gradients[0].values());
  expect_ending(weight_gradient, layer.weight_gradients[0][input_weight].values());
}

TEST(Past2GiB, TheArenaOfAProgram) {
  Random random(1);
  GraphCase g(random);
  const graph::Value wide = g.linear(g.input({-1, 3}), row_width);
  const graph::Value normal = g.add(NormSpec{NormKind::layer, 0.5F}, {wide}, g.shape(wide));
  g.output(g.linear(g.apply(Function::abs, {normal}), 2));
  const graph::Program program(g.graph);
  GraphCase::Call call = g.call(program, 4);
  program.run(call.arguments());

  const Tensor input = ending_in(call.inputs[0], many_rows);
  const Tensor output = zeros({many_rows, 2});
  call.symbols = {many_rows};
  call.input_views[0] = input.view();
  call.output_views[0] = output.view();
  program.run(call.arguments());
  graph::release_kept_memory();
  expect_ending(output, call.outputs[0].values());
}

}  // namespace
}  // namespace treadle::test
