#include "base/tensor_matrix.hpp"
#include "ops/linear/operator.hpp"
#include "runtime/trace.hpp"

namespace treadle {

void Linear::Operator::forward(Product product, const ConstTensorView& input, const Weights& plain,
                               const TensorView& output, const Context& context,
                               const Extras& extras) const {
  const Trace trace;
  const Argument x("input", input);
  const Argument y("output", output);
  const Argument residual("residual", extras.residual);
  const Argument preactivation("preactivation", extras.preactivation);
  check_features(x, spec.in_features);
  const Dims output_shape = with_features(x, spec.out_features);
  check_tensor(y, output_shape);
  check_type(y, spec.output_type);
  check_optional(residual, output_shape);
  check_optional(preactivation, output_shape);
  check_no_overlap({y, preactivation}, {x, {"weight", plain.weight}, {"bias", plain.bias}});
  if (residual.given && !same_view(residual, y)) check_no_overlap({y, preactivation}, {residual});

  product.rows = row_count(input.shape);
  product.a = as_rows(x);
  product.residual = as_rows(residual);
  product.preactivation = as_rows(preactivation);
  product.output = as_rows(y);
  product.activation = spec.activation;
  const ProductPlan plan = plan_product(kernels, product, worker_count(context));
  run_team(context, plan.needs,
           [&](Worker& worker) { run_product(worker, product, plan, worker.shared_scratch()); });
  trace.finish("linear forward", "kernel=", plan.kernel->name, " rows=", product.rows,
               " in=", product.depth, " out=", product.columns,
               " weights=", product.packed != nullptr ? "packed" : "plain", " math=", spec.math,
               " workers=", plan.needs.workers);
}

void Linear::forward(const ConstTensorView& input, const PackedWeights& weights,
                     const TensorView& output, const Context& context, const Extras& extras) const {
  static const Weights no_plain_weights;
  const Operator& op = *operator_;
  op.forward(op.layer.product(op.frame.open(weights)), input, no_plain_weights, output, context,
             extras);
}

void Linear::forward(const ConstTensorView& input, const Weights& weights, const TensorView& output,
                     const Context& context, const Extras& extras) const {
  const Argument weight("weight", weights.weight);
  const Argument bias("bias", weights.bias);
  operator_->check_weight(weight);
  check_optional(bias, {spec().out_features});
  operator_->forward(plain_product(spec().math, spec().in_features, spec().out_features,
                                   as_rows(weight), as_rows(bias)),
                     input, weights, output, context, extras);
}

}  // namespace treadle
