#include "base/tensor_matrix.hpp"
#include "ops/forward_arguments.hpp"
#include "ops/linear/operator.hpp"
#include "runtime/trace.hpp"

namespace treadle {

void Linear::Operator::forward(Product product, const PlainWeights* to_pack,
                               const ConstTensorView& input, const Weights& plain,
                               const TensorView& output, const Context& context,
                               const Extras& extras) const {
  const Trace trace;
  const ForwardArguments given(types, input, plain, output, extras);
  check_features(given.input, spec.in_features);
  given.check(with_features(given.input, spec.out_features));

  product.rows = row_count(input.shape);
  product.a = as_rows(given.input);
  product.residual = as_rows(given.residual);
  product.preactivation = as_rows(given.preactivation);
  product.output = as_rows(given.output);
  product.activation = spec.activation;
  product.a_quantization = extras.input_quantization;
  product.output_quantization = extras.output_quantization;
  const ProductPlan plan = plan_product(kernels, product, worker_count(context));
  TeamNeeds needs = plan.needs;
  if (to_pack != nullptr) needs.shared_bytes = layer.bytes();
  run_team(context, needs, [&](Worker& worker) {
    std::byte* shared = worker.shared_scratch();
    if (to_pack == nullptr) return run_product(worker, product, plan, shared);
    layer.pack(worker, shared, to_pack->product, to_pack->scales);
    run_product(worker, layer.placed_at(product, shared), plan, nullptr);
  });
  trace.finish("linear forward", "kernel=", plan.kernel->name, " rows=", product.rows,
               " in=", product.depth, " out=", product.columns,
               " weights=", product.packed && to_pack == nullptr ? "packed" : "plain",
               " math=", spec.math, " workers=", plan.needs.workers);
}

void Linear::forward(const ConstTensorView& input, const PackedWeights& weights,
                     const TensorView& output, const Context& context, const Extras& extras) const {
  static const Weights no_plain_weights;
  const Operator& op = *operator_;
  op.forward(op.layer.product(op.frame.open(weights)), nullptr, input, no_plain_weights, output,
             context, extras);
}

void Linear::forward(const ConstTensorView& input, const Weights& weights, const TensorView& output,
                     const Context& context, const Extras& extras) const {
  const Operator& op = *operator_;
  check_may_be_plain(op.spec.quantize);
  const Operator::PlainWeights plain = op.read(weights);
  if (op.types.takes_integers()) {
    op.forward(op.layer.product(nullptr), &plain, input, weights, output, context, extras);
  } else {
    op.forward(plain.product, nullptr, input, weights, output, context, extras);
  }
}

}  // namespace treadle
