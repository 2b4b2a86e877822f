// The public operator, which checks for overlaps and chooses a call.
#include "treadle/norm.hpp"

#include <cmath>

#include "ops/norm/channel_norm.hpp"
#include "ops/norm/channel_norm_gradient.hpp"
#include "ops/norm/row_norm.hpp"
#include "runtime/executor.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

/// Calls `check` once the shapes are known to be right. Returns the number of workers.
template <class Call, class Tensors, class Check>
int run_norm(const NormSpec& spec, const Tensors& tensors, const Context& context,
             const Check& check) {
  const Call call(spec, tensors, worker_count(context));
  check();
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  return call.needs().workers;
}

}  // namespace

Norm::Norm(const NormSpec& spec) : spec_(spec) {
  if (spec.kind > NormKind::batch) {
    fail("kind is number ", static_cast<int>(spec.kind), ", expected layer, rms, group or batch");
  }
  if (!std::isfinite(spec.epsilon) || spec.epsilon < 0) {
    fail("epsilon is ", spec.epsilon, ", expected a finite number of 0 or more");
  }
  check_size("groups", spec.groups, 1);
  if (spec.groups != 1 && spec.kind != NormKind::group) {
    fail("groups is ", spec.groups, ", expected 1 for a norm of kind ", name_of(spec.kind));
  }
  check_option("activation", spec.activation);
  if (spec.uses_running_statistics && spec.kind != NormKind::batch) {
    fail("uses_running_statistics is true, expected false for a norm of kind ", name_of(spec.kind));
  }
  if (!std::isfinite(spec.momentum))
    fail("momentum is ", spec.momentum, ", expected a finite number");
}

Dims Norm::statistics_shape(const Dims& input) const {
  checked_elements("input", input);
  return statistics_shape_of(spec_, input);
}

std::size_t Norm::scratch_bytes(const Dims& input, int workers, Pass pass) const {
  statistics_shape(input);  // For its errors.
  check_size("workers", workers, 1);
  workers = static_cast<int>(smaller(workers, max_workers));
  const bool is_forward = pass == Pass::forward;
  if (runs_along_rows(spec_)) {
    const auto bound = is_forward ? RowNormCall::needs_bound : RowNormGradientCall::needs_bound;
    return bound(input, workers).scratch_bytes();
  }
  const auto bound =
      is_forward ? ChannelNormCall::needs_bound : ChannelNormGradientCall::needs_bound;
  return bound(spec_, input, workers).scratch_bytes();
}

void Norm::forward(const ConstTensorView& input, const Weights& weights, const TensorView& output,
                   const Context& context, const NormExtras& extras) const {
  const Trace trace;
  if (weights.scales.given() || weights.zero_points.given()) {
    fail(weights.scales.given() ? "scales" : "zero_points", " is given, expected none for a norm");
  }
  const bool updates = !spec_.uses_running_statistics;
  const NormTensors tensors{
      .input = input,
      .weight = weights.weight,
      .bias = weights.bias,
      .residual = extras.residual,
      .running_mean = extras.running_mean,
      .running_variance = extras.running_variance,
      .output = output,
      .preactivation = extras.preactivation,
      .mean = extras.mean,
      .inverse_deviation = extras.inverse_deviation,
      .new_running_mean = updates ? extras.running_mean : TensorView{},
      .new_running_variance = updates ? extras.running_variance : TensorView{}};
  const auto check = [&] {
    const Argument result("output", output);
    check_tensor(result, input.shape);
    const ConstTensorView none;
    const auto unless_output = [&](const char* name, const ConstTensorView& view) {
      return Argument(name, same_view({name, view}, result) ? none : view);
    };
    check_no_overlap({result,
                      {"preactivation", extras.preactivation},
                      {"mean", extras.mean},
                      {"inverse_deviation", extras.inverse_deviation},
                      {"running_mean", tensors.new_running_mean},
                      {"running_variance", tensors.new_running_variance}},
                     {unless_output("input", input),
                      unless_output("residual", extras.residual),
                      {"weight", weights.weight},
                      {"bias", weights.bias},
                      {"running_mean", updates ? none : tensors.running_mean},
                      {"running_variance", updates ? none : tensors.running_variance}});
  };
  const int workers = runs_along_rows(spec_)
                          ? run_norm<RowNormCall>(spec_, tensors, context, check)
                          : run_norm<ChannelNormCall>(spec_, tensors, context, check);
  trace.finish("norm forward", "kernel=vector kind=", name_of(spec_.kind), " input=", input.shape,
               " activation=", spec_.activation, " workers=", workers);
}

void Norm::backward(const NormGradients& tensors, const Context& context) const {
  const Trace trace;
  const auto check = [&] {
    const Argument result("input_gradient", tensors.input_gradient);
    const ConstTensorView none;
    const bool is_in_place = same_view({"output_gradient", tensors.output_gradient}, result);
    check_no_overlap({result,
                      {"weight_gradient", tensors.weight_gradient},
                      {"bias_gradient", tensors.bias_gradient},
                      {"residual_gradient", tensors.residual_gradient}},
                     {{"output_gradient", is_in_place ? none : tensors.output_gradient},
                      {"input", tensors.input},
                      {"weight", tensors.weight},
                      {"bias", tensors.bias},
                      {"mean", tensors.mean},
                      {"inverse_deviation", tensors.inverse_deviation},
                      {"preactivation", tensors.preactivation}});
  };
  const int workers = runs_along_rows(spec_)
                          ? run_norm<RowNormGradientCall>(spec_, tensors, context, check)
                          : run_norm<ChannelNormGradientCall>(spec_, tensors, context, check);
  trace.finish("norm backward", "kernel=vector kind=", name_of(spec_.kind),
               " input=", tensors.input.shape, " activation=", spec_.activation,
               " workers=", workers);
}

}  // namespace treadle
