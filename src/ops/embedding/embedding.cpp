// The public operator.
#include "ops/embedding/embedding.hpp"

#include "runtime/trace.hpp"

namespace treadle {

Embedding::Embedding(const EmbeddingSpec& spec) : spec_(spec) {
  if (spec.padding_index) check_size("padding_index", *spec.padding_index);
}

const EmbeddingSpec& Embedding::spec() const { return spec_; }

Dims Embedding::output_shape(const Dims& indices, const Dims& weight) {
  const Dims shape = embedded_shape(indices, weight, "weight");
  checked_elements("output", shape);
  return shape;
}

std::size_t Embedding::scratch_bytes(const Dims& indices, const Dims& weight, int workers,
                                     Pass pass) const {
  check_size("workers", workers, 1);
  output_shape(indices, weight);  // For its errors.
  const Index sorted = pass == Pass::forward ? 0 : checked_elements("indices", indices);
  return TeamNeeds{workers, EmbeddingBackwardCall::shared_bytes(sorted)}.scratch_bytes();
}

void Embedding::forward(const ConstTensorView& indices, const ConstTensorView& weight,
                        const TensorView& output, const Context& context) const {
  const Trace trace;
  const EmbeddingCall call(indices, weight, output, worker_count(context));
  check_no_overlap({{"output", output}}, {{"indices", indices}, {"weight", weight}});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  call.check();
  trace.finish("embedding forward", "indices=", indices.shape, " weight=", weight.shape,
               " workers=", call.needs().workers);
}

void Embedding::backward(const ConstTensorView& output_gradient, const ConstTensorView& indices,
                         const TensorView& weight_gradient, const Context& context,
                         bool accumulate) const {
  const Trace trace;
  const EmbeddingBackwardCall call(spec_, output_gradient, indices, weight_gradient,
                                   worker_count(context), accumulate);
  check_no_overlap({{"weight_gradient", weight_gradient}},
                   {{"output_gradient", output_gradient}, {"indices", indices}});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  call.check();
  trace.finish("embedding backward", "indices=", indices.shape, " weight=", weight_gradient.shape,
               " workers=", call.needs().workers);
}

}  // namespace treadle
