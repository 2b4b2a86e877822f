#include "linear_case.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/compare.hpp"
#include "support/reference.hpp"

namespace treadle::test {
namespace {

Tensor dense(Random& random, const Dims& shape, DataType type, double deviation = 1) {
  return Tensor(shape, type).assign(random.values(element_count(shape), deviation));
}

}  // namespace

LinearCase::LinearCase(Random& random, const ProductShape& shape)
    : spec{shape.depth,   shape.columns, random.activation(),
           random.type(), random.math(), random.type()},
      rows(shape.rows),
      input(random.input({rows, shape.depth}, random.type())),
      weight(random.input({shape.columns, shape.depth}, spec.weight_type, 1 / root(shape.depth))) {
  if (!random.one_in(3)) bias = random.input({shape.columns}, random.type());
  if (random.one_in(3)) residual = random.input(output_shape(), random.type());
}

LinearCase::LinearCase(Random& random, const LinearSpec& layer, Index row_count)
    : spec(layer),
      rows(row_count),
      input(dense(random, {rows, spec.in_features}, spec.output_type)),
      weight(dense(random, {spec.out_features, spec.in_features}, spec.weight_type,
                   1 / root(spec.in_features))),
      bias(dense(random, {spec.out_features}, spec.weight_type)) {}

std::string LinearCase::description() const {
  return "input " + describe(input) + ", weight " + describe(weight) + ", bias " + describe(bias) +
         ", residual " + describe(residual) + ", math " +
         std::to_string(static_cast<int>(spec.math)) + ", activation " +
         std::to_string(static_cast<int>(spec.activation.kind));
}

void LinearCase::forward(Form form, const TensorView& output, const Context& context,
                         const TensorView& preactivation) const {
  const Linear linear(spec);
  const Extras extras{.residual = residual.view(), .preactivation = preactivation};
  if (form == Form::plain) {
    linear.forward(input.view(), Weights{weight.view(), bias.view()}, output, context, extras);
    return;
  }
  const GuardedBuffer memory = nan_buffer(linear.packed_bytes());
  const PackedWeights packed =
      linear.pack_into(memory.bytes(), weight.view(), bias.view(),
                       {.executor = context.executor, .threads = context.threads});
  linear.forward(input.view(), packed, output, context, extras);
}

Values LinearCase::forward(Form form, const Context& context) const {
  const Tensor output(output_shape(), spec.output_type);
  forward(form, output.view(), context);
  return output.values();
}

Values LinearCase::expected_preactivation() const {
  const Values right = transpose(factor(weight, spec.math), spec.out_features, spec.in_features);
  Values sums =
      multiply(factor(input, spec.math), right, rows, spec.in_features, spec.out_features);
  return plus(plus(std::move(sums), bias.values()), residual.values());
}

void LinearCase::expect_forward(const Tensor& output, const Tensor& preactivation) const {
  Values expected = expected_preactivation();
  const DataType rounding = may_round(spec.math) ? DataType::bf16 : DataType::f32;
  // An activation that saturates shrinks the results, but not the error that fast-math feeds it.
  const double typical = may_round(spec.math) ? std::max(largest_magnitude(expected), 1.0) : 1;
  expect_result("preactivation", preactivation, expected, rounding, typical);
  for (double& value : expected) value = activate(spec.activation, value);
  expect_result("output", output, expected, rounding, typical);
}

BackwardCase::BackwardCase(Random& random, LinearCase forward_case, Index wanted, bool accumulating)
    : BackwardPass(std::move(forward_case), accumulating) {
  output_gradient = random.input(layer.output_shape(), random.type());
  if (layer.spec.activation != Activation{}) {
    preactivation = random.input(layer.output_shape(), random.type(), 2);
  }
  const auto output_if = [&](Wanted gradient, const Dims& shape) {
    return (wanted & gradient) != 0 ? random.output(shape, random.type()) : Tensor();
  };
  input_gradient = output_if(of_input, layer.input.shape());
  weight_gradient = output_if(of_weight, layer.weight.shape());
  bias_gradient = output_if(of_bias, {layer.spec.out_features});
  residual_gradient = output_if(of_residual, layer.output_shape());
  draw_old_gradients(random);
}

void BackwardCase::expect_gradients() const {
  const Index rows = layer.rows;
  const Index in = layer.spec.in_features;
  const Index out = layer.spec.out_features;
  const Values inner = expected_preactivation_gradient();

  const DataType rounding = rounding_in(layer.spec.math);
  expect_result("residual gradient", residual_gradient, inner, DataType::f32, 1);
  expect_result("bias gradient", bias_gradient,
                plus(multiply(Values(rows, 1), inner, 1, rows, out), old_bias_gradient), rounding,
                root(rows));
  if (input_gradient.given()) {
    expect_result("input gradient", input_gradient,
                  multiply(inner, layer.weight.values(), rows, out, in), rounding,
                  root(out) / root(in));
  }
  if (weight_gradient.given()) {
    Values sums = multiply(transpose(inner, rows, out), layer.input.values(), out, rows, in);
    expect_result("weight gradient", weight_gradient, plus(std::move(sums), old_weight_gradient),
                  rounding, root(rows));
  }
}

std::array<LinearSpec, 5> usual_specs(Index in_features, Index out_features) {
  using enum DataType;
  return {{{in_features, out_features, {}, f32, Math::f32, f32},
           {in_features, out_features, {}, bf16, Math::f32, f32},
           {in_features, out_features, {}, f32, Math::fast, f32},
           {in_features, out_features, {}, bf16, Math::bf16, bf16},
           {in_features, out_features, {}, f16, Math::f16, f16}}};
}

}  // namespace treadle::test
