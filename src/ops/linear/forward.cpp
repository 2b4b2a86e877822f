#include "base/tensor_matrix.hpp"
#include "ops/forward_arguments.hpp"
#include "ops/linear/operator.hpp"
#include "runtime/trace.hpp"

namespace treadle {

void Linear::Operator::forward(Product product, const ConstTensorView& input, const Weights& plain,
                               const TensorView& output, const Context& context,
                               const Extras& extras) const {
  const Trace trace;
  const ForwardArguments given(input, plain, output, extras);
  check_features(given.input, spec.in_features);
  given.check(with_features(given.input, spec.out_features), spec.output_type);

  product.rows = row_count(input.shape);
  product.a = as_rows(given.input);
  product.residual = as_rows(given.residual);
  product.preactivation = as_rows(given.preactivation);
  product.output = as_rows(given.output);
  product.activation = spec.activation;
  const ProductPlan plan = plan_product(kernels, product, worker_count(context));
  run_team(context, plan.needs,
           [&](Worker& worker) { run_product(worker, product, plan, worker.shared_scratch()); });
  trace.finish("linear forward", "kernel=", plan.kernel->name, " rows=", product.rows,
               " in=", product.depth, " out=", product.columns,
               " weights=", product.packed ? "packed" : "plain", " math=", spec.math,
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
