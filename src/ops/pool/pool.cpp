// The public operator.
#include "ops/pool/pool.hpp"

#include "runtime/trace.hpp"

namespace treadle {
namespace {

void trace_pool(const Trace& trace, std::string_view call, const PoolSpec& spec, const Dims& input,
                const TeamNeeds& needs) {
  trace.finish(call, "kind=", spec.kind == PoolKind::max ? "max" : "average", " input=", input,
               " kernel=", spec.kernel, " stride=", spec.stride, " workers=", needs.workers);
}

}  // namespace

Pool::Pool(const PoolSpec& spec) : spec_(completed(spec)) {}

const PoolSpec& Pool::spec() const { return spec_; }

Dims Pool::output_shape(const Dims& input) const { return pooled_shape(spec_, input); }

std::size_t Pool::scratch_bytes(const Dims& input, int workers, Pass pass) const {
  check_size("workers", workers, 1);
  const auto bytes =
      pass == Pass::forward ? PoolCall::most_worker_bytes : PoolBackwardCall::most_worker_bytes;
  return TeamNeeds{workers, 0, bytes(PoolGeometry(spec_, input))}.scratch_bytes();
}

void Pool::forward(const ConstTensorView& input, const TensorView& output, const Context& context,
                   const TensorView& indices) const {
  const Trace trace;
  const PoolCall call(spec_, input, output, worker_count(context), indices);
  check_no_overlap({{"output", output}, {"indices", indices}}, {{"input", input}});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace_pool(trace, "pool forward", spec_, input.shape, call.needs());
}

void Pool::backward(const ConstTensorView& output_gradient, const ConstTensorView& indices,
                    const TensorView& input_gradient, const Context& context) const {
  const Trace trace;
  const PoolBackwardCall call(spec_, output_gradient, indices, input_gradient,
                              worker_count(context));
  check_no_overlap({{"input_gradient", input_gradient}},
                   {{"output_gradient", output_gradient}, {"indices", indices}});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace_pool(trace, "pool backward", spec_, input_gradient.shape, call.needs());
}

}  // namespace treadle
