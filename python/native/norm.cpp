// The norms and softmax.
#include "treadle/norm.hpp"

#include <nanobind/stl/tuple.h>

#include "array.hpp"
#include "base/fail.hpp"
#include "bindings.hpp"
#include "call.hpp"
#include "ops/norm/arguments.hpp"
#include "treadle/softmax.hpp"

namespace treadle::python {
namespace {

/// The fields of each spec.
using NormForm = std::tuple<nb::object, float, Index, nb::object, bool, float>;
using SoftmaxForm = std::tuple<bool, bool, int>;

NormKind parse_norm_kind(nb::handle kind) {
  for (const NormKind known : {NormKind::layer, NormKind::rms, NormKind::group, NormKind::batch}) {
    if (kind.equal(nb::str(name_of(known)))) return known;
  }
  fail("kind is ", nb::repr(kind).c_str(), ", expected 'layer', 'rms', 'group' or 'batch'");
}

Norm norm_of(const NormForm& form) {
  const auto& [kind, epsilon, groups, activation, uses_running_statistics, momentum] = form;
  return Norm({parse_norm_kind(kind), epsilon, groups, parse_activation(activation),
               uses_running_statistics, momentum});
}

Softmax softmax_of(const SoftmaxForm& form) {
  const auto& [logarithm, zeroes_masked_rows, axis] = form;
  return Softmax({logarithm, zeroes_masked_rows, axis});
}

/// `inputs` are the input, weight, bias and residual, and `running` the two running statistics.
/// `targets` are the output, preactivation, mean and inverse deviation. Returns the output and the
/// last two.
nb::tuple norm_forward(const NormForm& form, const nb::tuple& inputs, const nb::tuple& running,
                       const nb::tuple& targets, nb::handle threads) {
  const Norm norm = norm_of(form);
  const Array input = Array::input(inputs[0], "input");
  const Array weight = Array::input(inputs[1], "weight");
  const Array bias = Array::input(inputs[2], "bias");
  const Array residual = Array::input(inputs[3], "residual");
  const Dims& shape = input.view().shape;
  const Dims statistics = norm.statistics_shape(shape);
  const auto running_array = [&](nb::handle array, const char* name) {
    return norm.spec().uses_running_statistics ? Array::input(array, name)
                                               : Array::output(array, name, statistics);
  };
  const Array running_mean = running_array(running[0], "running_mean");
  const Array running_variance = running_array(running[1], "running_variance");
  const Array output = Array::output(targets[0], "out", shape);
  const Array preactivation = Array::output(targets[1], "preactivation", shape);
  const Array mean = Array::output(targets[2], "mean", statistics);
  const Array inverse_deviation = Array::output(targets[3], "inverse_deviation", statistics);
  run("norm", threads, [&](const Context& context) {
    norm.forward(input.view(), {weight.view(), bias.view()}, output.view(), context,
                 {residual.view(), preactivation.view(), mean.view(), inverse_deviation.view(),
                  running_mean.view(), running_variance.view()});
  });
  return nb::make_tuple(output.object(), mean.object(), inverse_deviation.object());
}

/// `inputs` are in the order of `NormGradients`. `targets` and the result hold the gradients of
/// input, weight, bias and residual, or None.
nb::tuple norm_backward(const NormForm& form, const nb::tuple& inputs, const nb::tuple& targets,
                        bool accumulate, nb::handle threads) {
  const Norm norm = norm_of(form);
  const Array output_gradient = Array::input(inputs[0], "output_gradient");
  const Array input = Array::input(inputs[1], "input");
  const Array weight = Array::input(inputs[2], "weight");
  const Array bias = Array::input(inputs[3], "bias");
  const Array mean = Array::input(inputs[4], "mean");
  const Array inverse_deviation = Array::input(inputs[5], "inverse_deviation");
  const Array preactivation = Array::input(inputs[6], "preactivation");
  const Dims& shape = input.view().shape;
  norm.statistics_shape(shape);  // For its errors.
  const Dims parameters = parameter_shape_of(norm.spec(), shape);
  const Array of_input = Array::output(targets[0], "input_gradient", shape);
  const Array of_weight = Array::output(targets[1], "weight_gradient", parameters);
  const Array of_bias = Array::output(targets[2], "bias_gradient", parameters);
  const Array of_residual = Array::output(targets[3], "residual_gradient", shape);
  run("norm_backward", threads, [&](const Context& context) {
    norm.backward({output_gradient.view(), input.view(), weight.view(), bias.view(), mean.view(),
                   inverse_deviation.view(), preactivation.view(), of_input.view(),
                   of_weight.view(), of_bias.view(), of_residual.view(), accumulate},
                  context);
  });
  return nb::make_tuple(of_input.object(), of_weight.object(), of_bias.object(),
                        of_residual.object());
}

nb::object softmax_forward(nb::handle input_array, const SoftmaxForm& form, nb::handle target,
                           nb::handle threads) {
  const Array input = Array::input(input_array, "input");
  const Array output = Array::output(target, "out", input.view().shape);
  run("softmax", threads, [&](const Context& context) {
    softmax_of(form).forward(input.view(), output.view(), context);
  });
  return output.object();
}

nb::object softmax_backward(nb::handle gradient_array, nb::handle output_array,
                            const SoftmaxForm& form, nb::handle target, nb::handle threads) {
  const Array gradient = Array::input(gradient_array, "output_gradient");
  const Array output = Array::input(output_array, "output");
  const Array result = Array::output(target, "out", output.view().shape);
  run("softmax_backward", threads, [&](const Context& context) {
    softmax_of(form).backward(gradient.view(), output.view(), result.view(), context);
  });
  return result.object();
}

}  // namespace

void bind_norm(nb::module_& module) {
  define(module, "norm", &norm_forward);
  define(module, "norm_backward", &norm_backward);
  define(module, "softmax", &softmax_forward);
  define(module, "softmax_backward", &softmax_backward);
}

}  // namespace treadle::python
