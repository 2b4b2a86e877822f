#include "treadle/attention.hpp"

#include <cmath>

#include "ops/attention/backward.hpp"
#include "ops/attention/forward.hpp"
#include "runtime/cache.hpp"
#include "runtime/trace.hpp"

namespace treadle {

struct Attention::Operator {
  explicit Operator(const AttentionSpec& checked_spec) : spec(checked_spec) {}

  AttentionSpec spec;
};

Attention::Attention(const AttentionSpec& spec) {
  check_spec(spec);
  const float scale = spec.scale.value_or(1);
  if (!std::isfinite(scale)) fail("scale is ", scale, ", expected a finite number");
  operator_ =
      cached_operator<Operator>(cache_key("attention", spec.scale.has_value(), scale, spec.causal,
                                          spec.math, spec.ignores_padding, spec.dropout),
                                spec);
}

const AttentionSpec& Attention::spec() const { return operator_->spec; }

std::size_t Attention::scratch_bytes(const Dims& query, const Dims& key, const Dims& value,
                                     int workers, Pass pass) const {
  check_size("workers", workers, 1);
  const auto bound =
      pass == Pass::forward ? AttentionCall::needs_bound : AttentionBackwardCall::needs_bound;
  const TeamNeeds needs = bound(spec().math, {query, key, value}, workers);
  checked_product(workers, needs.worker_bytes, "the scratch");
  return needs.scratch_bytes();
}

void Attention::forward(const ConstTensorView& query, const ConstTensorView& key,
                        const ConstTensorView& value, const TensorView& output,
                        const Context& context, const AttentionExtras& extras) const {
  const Trace trace;
  const AttentionCall call(spec(), query, key, value, extras.mask, output, worker_count(context),
                           extras.log_sum_exp, &extras.seed);
  check_no_overlap({{"output", output}, {"log_sum_exp", extras.log_sum_exp}},
                   {{"query", query}, {"key", key}, {"value", value}, {"mask", extras.mask}});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace.finish("attention forward", "kernel=", call.kernel(), " query=", query.shape,
               " key=", key.shape, " value=", value.shape, " causal=", spec().causal,
               " dropout=", spec().dropout, " math=", spec().math,
               " workers=", call.needs().workers);
}

void Attention::backward(const AttentionGradients& tensors, const Context& context) const {
  const Trace trace;
  const AttentionBackwardCall call(spec(), tensors, worker_count(context), &tensors.seed);
  check_no_overlap({{"query_gradient", tensors.query_gradient},
                    {"key_gradient", tensors.key_gradient},
                    {"value_gradient", tensors.value_gradient},
                    {"mask_gradient", tensors.mask_gradient}},
                   {{"output_gradient", tensors.output_gradient},
                    {"query", tensors.query},
                    {"key", tensors.key},
                    {"value", tensors.value},
                    {"mask", tensors.mask},
                    {"output", tensors.output},
                    {"log_sum_exp", tensors.log_sum_exp}});
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace.finish("attention backward", "kernel=", call.kernel(), " query=", tensors.query.shape,
               " key=", tensors.key.shape, " value=", tensors.value.shape,
               " causal=", spec().causal, " dropout=", spec().dropout, " math=", spec().math,
               " workers=", call.needs().workers);
}

}  // namespace treadle
