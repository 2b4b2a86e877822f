#include "ops/norm/arguments.hpp"

#include "base/tensor_matrix.hpp"

namespace treadle {
namespace {

void check_absent(const Argument& tensor, const NormSpec& spec) {
  if (!tensor.given) return;
  fail(tensor.name, " is given, expected none for a norm of kind ", name_of(spec.kind));
}

/// `old` is needed if the pass uses it or makes a new one.
void check_running(const NormSpec& spec, const Argument& old, const Argument& updated,
                   const Dims& shape) {
  if (!old.given && !updated.given && !spec.uses_running_statistics) return;
  if (spec.kind != NormKind::batch) check_absent(old.given ? old : updated, spec);
  check_tensor(old, shape);
  check_optional(updated, shape);
}

}  // namespace

const char* name_of(NormKind kind) {
  constexpr const char* names[] = {"layer", "rms", "group", "batch"};
  return names[static_cast<int>(kind)];
}

Dims statistics_shape_of(const NormSpec& spec, const Dims& input) {
  const int least_rank = runs_along_rows(spec) ? 1 : 2;
  if (input.rank() < least_rank) {
    fail("input has shape ", input, ", expected ", least_rank, " or more axes");
  }
  if (runs_along_rows(spec)) return Dims(std::span(input.begin(), input.end() - 1));
  if (spec.kind == NormKind::batch) return {input[1]};
  check_size("groups", spec.groups, 1);
  if (input[1] % spec.groups != 0) {
    fail("input has shape ", input, ", expected channels that divide into ", spec.groups,
         " groups");
  }
  return {input[0], spec.groups};
}

Dims parameter_shape_of(const NormSpec& spec, const Dims& input) {
  return {input[runs_along_rows(spec) ? input.rank() - 1 : 1]};
}

void check_norm(const NormSpec& spec, const NormTensors& tensors) {
  check_tensor({"input", tensors.input});
  const Dims& shape = tensors.input.shape;
  const Dims statistics = statistics_shape_of(spec, shape);
  const Dims parameters = parameter_shape_of(spec, shape);
  check_optional({"weight", tensors.weight}, parameters);
  check_optional({"bias", tensors.bias}, parameters);
  check_optional({"residual", tensors.residual}, shape);
  check_optional({"output", tensors.output}, shape);
  check_optional({"preactivation", tensors.preactivation}, shape);
  if (spec.kind == NormKind::rms) check_absent({"mean", tensors.mean}, spec);
  check_optional({"mean", tensors.mean}, statistics);
  check_optional({"inverse_deviation", tensors.inverse_deviation}, statistics);
  check_running(spec, {"running_mean", tensors.running_mean},
                {"new_running_mean", tensors.new_running_mean}, parameters);
  check_running(spec, {"running_variance", tensors.running_variance},
                {"new_running_variance", tensors.new_running_variance}, parameters);
  if (tensors.new_running_variance.given() && !spec.uses_running_statistics && shape[1] > 0 &&
      checked_elements("input", shape) == shape[1]) {
    fail("input has shape ", shape,
         ", expected more than one value in each channel, to update running_variance");
  }
}

void check_norm(const NormSpec& spec, const NormGradients& tensors) {
  check_tensor({"input", tensors.input});
  const Dims& shape = tensors.input.shape;
  const Dims statistics = statistics_shape_of(spec, shape);
  const Dims parameters = parameter_shape_of(spec, shape);
  check_tensor({"output_gradient", tensors.output_gradient}, shape);
  check_optional({"weight", tensors.weight}, parameters);
  check_optional({"bias", tensors.bias}, parameters);
  if (spec.kind == NormKind::rms) {
    check_absent({"mean", tensors.mean}, spec);
  } else {
    check_tensor({"mean", tensors.mean}, statistics);
  }
  check_tensor({"inverse_deviation", tensors.inverse_deviation}, statistics);
  const bool activates = spec.activation.kind != Activation::Kind::none;
  if (tensors.preactivation.given() || (activates && tensors.residual_gradient.given())) {
    check_tensor({"preactivation", tensors.preactivation}, shape);
  }
  check_optional({"input_gradient", tensors.input_gradient}, shape);
  check_optional({"weight_gradient", tensors.weight_gradient}, parameters);
  check_optional({"bias_gradient", tensors.bias_gradient}, parameters);
  check_optional({"residual_gradient", tensors.residual_gradient}, shape);
}

ParameterGradients::ParameterGradients(const NormGradients& tensors)
    : weight_(as_rows({"weight_gradient", tensors.weight_gradient})),
      bias_(as_rows({"bias_gradient", tensors.bias_gradient})),
      accumulate_(tensors.accumulate) {}

}  // namespace treadle
