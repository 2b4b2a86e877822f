#include "treadle/attention.hpp"

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_attention : Attention {
  using Attention::Attention;
};

treadle_status treadle_attention_create(const treadle_attention_spec* given,
                                        treadle_attention** attention) {
  return create("attention", attention, [&] {
    if (given == nullptr) return AttentionSpec{};
    const treadle_attention_spec spec = read_struct("spec", given);
    return AttentionSpec{.scale = spec.scale != nullptr ? std::optional(*spec.scale) : std::nullopt,
                         .causal = read_flag("causal", spec.causal),
                         .math = read_math(spec.math),
                         .ignores_padding = read_flag("ignores_padding", spec.ignores_padding),
                         .dropout = static_cast<float>(spec.dropout)};
  });
}

void treadle_attention_destroy(treadle_attention* attention) { delete attention; }

treadle_status treadle_attention_scratch_bytes(const treadle_attention* attention,
                                               const treadle_tensor* query,
                                               const treadle_tensor* key,
                                               const treadle_tensor* value, int32_t workers,
                                               int32_t pass, size_t* bytes) {
  return guarded([&] {
    const Attention& op = required("attention", attention);
    required("bytes", bytes) =
        op.scratch_bytes(read_shape("query", query), read_shape("key", key),
                         read_shape("value", value), workers, read_pass(pass));
  });
}

treadle_status treadle_attention_forward(const treadle_attention* attention,
                                         const treadle_attention_forward_args* given,
                                         const treadle_context* context) {
  return guarded([&] {
    const Attention& op = required("attention", attention);
    const treadle_attention_forward_args args = read_struct("args", given);
    op.forward(read_tensor("query", args.query), read_tensor("key", args.key),
               read_tensor("value", args.value), read_tensor("output", args.output),
               HostContext(context),
               {.mask = read_tensor("mask", args.mask),
                .seed = args.seed,
                .log_sum_exp = read_tensor("log_sum_exp", args.log_sum_exp)});
  });
}

treadle_status treadle_attention_backward(const treadle_attention* attention,
                                          const treadle_attention_backward_args* given,
                                          const treadle_context* context) {
  return guarded([&] {
    const Attention& op = required("attention", attention);
    const treadle_attention_backward_args args = read_struct("args", given);
    op.backward({.output_gradient = read_tensor("output_gradient", args.output_gradient),
                 .query = read_tensor("query", args.query),
                 .key = read_tensor("key", args.key),
                 .value = read_tensor("value", args.value),
                 .mask = read_tensor("mask", args.mask),
                 .output = read_tensor("output", args.output),
                 .log_sum_exp = read_tensor("log_sum_exp", args.log_sum_exp),
                 .seed = args.seed,
                 .query_gradient = read_tensor("query_gradient", args.query_gradient),
                 .key_gradient = read_tensor("key_gradient", args.key_gradient),
                 .value_gradient = read_tensor("value_gradient", args.value_gradient),
                 .mask_gradient = read_tensor("mask_gradient", args.mask_gradient)},
                HostContext(context));
  });
}
