// With g the gradient of the preactivation, each gradient is one product:
// input g * weight, weight g^T * input, bias ones * g. The residual's is g itself.
#include <array>

#include "base/tensor_matrix.hpp"
#include "ops/linear/operator.hpp"
#include "ops/preactivation_gradient.hpp"
#include "runtime/trace.hpp"

namespace treadle {

TeamNeeds Linear::Operator::backward_needs_bound(Index rows, int workers) const {
  TeamNeeds needs = product_needs_bound(rows, spec.in_features, spec.out_features, workers);
  needs.include(product_needs_bound(spec.out_features, larger(spec.in_features, 1), rows, workers));
  needs.shared_bytes +=
      PreactivationGradient::scratch_bytes(spec.activation, rows, spec.out_features);
  return needs;
}

void Linear::backward(const Gradients& tensors, const Context& context) const {
  const Trace trace;
  const Operator& op = *operator_;
  check_has_backward(op.spec.quantize, op.spec.weight_type);
  const Index in = op.spec.in_features;
  const Index out = op.spec.out_features;
  const GradientArguments given(tensors);
  check_features(given.output_gradient, out);
  given.check(Operator::with_features(given.output_gradient, in), {out, in}, out,
              op.spec.weight_type, op.spec.activation);

  const Index rows = row_count(tensors.output_gradient.shape);
  const PreactivationGradient gradient{.rows = rows,
                                       .columns = out,
                                       .activation = op.spec.activation,
                                       .output_gradient = as_rows(given.output_gradient),
                                       .preactivation = as_rows(given.preactivation),
                                       .residual_gradient = as_rows(given.residual_gradient)};
  const Matrix input = as_rows(given.input);
  const Matrix weight = as_rows(given.weight);
  const Matrix input_gradient = as_rows(given.input_gradient);
  const Matrix weight_gradient = as_rows(given.weight_gradient);
  const Matrix bias_gradient = as_rows(given.bias_gradient);
  // A gradient that is not wanted is a product of no rows.
  const auto products = [&](const Matrix& g) {
    return std::array{
        Product{.rows = input_gradient ? rows : 0,
                .columns = in,
                .depth = out,
                .math = op.spec.math,
                .a = g,
                .b = weight,
                .output = input_gradient},
        outer_sums(op.spec.math, rows, g, out, input, in, weight_gradient, tensors.accumulate),
        column_sums(g, rows, out, bias_gradient, tensors.accumulate)};
  };

  const int workers = worker_count(context);
  TeamNeeds needs{.workers = workers_for(double(rows * out) / 4, workers)};
  std::array<ProductPlan, 3> plans;
  for (std::size_t i = 0; const Product& product : products(gradient.result(nullptr))) {
    plans[i] = plan_product(op.kernels, product, workers);
    needs.include(plans[i++].needs);
  }
  const Index gradient_offset = needs.shared_bytes;
  needs.shared_bytes += PreactivationGradient::scratch_bytes(op.spec.activation, rows, out);

  run_team(context, needs, [&](Worker& worker) {
    std::byte* gradient_scratch = worker.shared_scratch() + gradient_offset;
    gradient.run(worker, op.kernels, gradient_scratch);
    for (std::size_t i = 0; const Product& product : products(gradient.result(gradient_scratch))) {
      run_product(worker, product, plans[i++], worker.shared_scratch());
    }
  });
  trace.finish("linear backward", "kernel=", plans[input_gradient ? 0 : 1].kernel->name,
               " rows=", rows, " in=", in, " out=", out, " math=", op.spec.math,
               " workers=", needs.workers);
}

}  // namespace treadle
