#include "treadle/norm.hpp"

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_norm : Norm {
  using Norm::Norm;
};

treadle_status treadle_norm_create(const treadle_norm_spec* given, treadle_norm** norm) {
  return create("norm", norm, [&] {
    const NormSpec defaults;
    if (given == nullptr) return defaults;
    const treadle_norm_spec spec = read_struct("spec", given);
    return NormSpec{
        .kind = read_option("kind", spec.kind, NormKind::batch, "TREADLE_NORM"),
        .epsilon = spec.epsilon != nullptr ? *spec.epsilon : defaults.epsilon,
        .groups = spec.groups != 0 ? spec.groups : defaults.groups,
        .activation = read_activation(spec.activation, spec.clamp_min, spec.clamp_max, spec.slope),
        .uses_running_statistics =
            read_flag("uses_running_statistics", spec.uses_running_statistics),
        .momentum = spec.momentum != nullptr ? *spec.momentum : defaults.momentum};
  });
}

void treadle_norm_destroy(treadle_norm* norm) { delete norm; }

treadle_status treadle_norm_statistics_shape(const treadle_norm* norm, const treadle_tensor* input,
                                             int64_t* shape) {
  return guarded([&] {
    write_shape(required("norm", norm).statistics_shape(read_shape("input", input)), shape);
  });
}

treadle_status treadle_norm_scratch_bytes(const treadle_norm* norm, const treadle_tensor* input,
                                          int32_t workers, int32_t pass, size_t* bytes) {
  return guarded([&] {
    required("bytes", bytes) =
        required("norm", norm).scratch_bytes(read_shape("input", input), workers, read_pass(pass));
  });
}

treadle_status treadle_norm_forward(const treadle_norm* norm,
                                    const treadle_norm_forward_args* given,
                                    const treadle_context* context) {
  return guarded([&] {
    const Norm& op = required("norm", norm);
    const treadle_norm_forward_args args = read_struct("args", given);
    op.forward(read_tensor("input", args.input),
               {read_tensor("weight", args.weight), read_tensor("bias", args.bias)},
               read_tensor("output", args.output), HostContext(context),
               {.residual = read_tensor("residual", args.residual),
                .preactivation = read_tensor("preactivation", args.preactivation),
                .mean = read_tensor("mean", args.mean),
                .inverse_deviation = read_tensor("inverse_deviation", args.inverse_deviation),
                .running_mean = read_tensor("running_mean", args.running_mean),
                .running_variance = read_tensor("running_variance", args.running_variance)});
  });
}

treadle_status treadle_norm_backward(const treadle_norm* norm,
                                     const treadle_norm_backward_args* given,
                                     const treadle_context* context) {
  return guarded([&] {
    const Norm& op = required("norm", norm);
    const treadle_norm_backward_args args = read_struct("args", given);
    op.backward({.output_gradient = read_tensor("output_gradient", args.output_gradient),
                 .input = read_tensor("input", args.input),
                 .weight = read_tensor("weight", args.weight),
                 .bias = read_tensor("bias", args.bias),
                 .mean = read_tensor("mean", args.mean),
                 .inverse_deviation = read_tensor("inverse_deviation", args.inverse_deviation),
                 .preactivation = read_tensor("preactivation", args.preactivation),
                 .input_gradient = read_tensor("input_gradient", args.input_gradient),
                 .weight_gradient = read_tensor("weight_gradient", args.weight_gradient),
                 .bias_gradient = read_tensor("bias_gradient", args.bias_gradient),
                 .residual_gradient = read_tensor("residual_gradient", args.residual_gradient),
                 .accumulate = read_flag("accumulate", args.accumulate)},
                HostContext(context));
  });
}
