#include "treadle/linear.hpp"

#include <utility>

#include "base/fail.hpp"
#include "bindings.hpp"
#include "layer.hpp"

namespace treadle::python {
namespace {

using PackedLinear = Packed<Linear>;

Index features(const TensorView& rows) {
  return rows.shape.rank() > 0 ? rows.shape[rows.shape.rank() - 1] : 0;
}

LinearSpec spec_of(const TensorView& weight, nb::handle activation, Math math) {
  if (weight.shape.rank() != 2) {
    fail("weight has ", weight.shape.rank(), " axes, expected 2: [out_features, in_features]");
  }
  return {.in_features = weight.shape[1],
          .out_features = weight.shape[0],
          .activation = parse_activation(activation),
          .weight_type = weight.type,
          .math = math};
}

ForwardArrays forward_arrays(nb::handle input, nb::handle residual, nb::handle preactivation,
                             nb::handle output, Index out_features) {
  Array rows = Array::rows(input, "input");
  const Dims shape = with_features(rows.view().shape, out_features);
  return {std::move(rows), Array::rows(residual, "residual"), preactivation, output, shape};
}

nb::object linear(nb::handle input, nb::handle weight, nb::handle bias, nb::handle activation,
                  Math math, nb::handle residual, nb::handle preactivation, nb::handle output,
                  nb::handle threads) {
  const Array matrix = Array::input(weight, "weight");
  const Array offsets = Array::input(bias, "bias");
  LinearSpec spec = spec_of(matrix.view(), activation, math);
  const ForwardArrays arrays =
      forward_arrays(input, residual, preactivation, output, spec.out_features);
  spec.output_type = arrays.output.view().type;
  return arrays.forward("linear", Linear(spec),
                        Weights{.weight = matrix.view(), .bias = offsets.view()}, threads);
}

PackedLinear pack_linear(nb::handle weight, nb::handle bias, nb::handle activation, Math math,
                         DataType output_type, nb::handle quantize, nb::handle threads) {
  const Array matrix = Array::input(weight, "weight");
  const Array offsets = Array::input(bias, "bias");
  LinearSpec spec = spec_of(matrix.view(), activation, math);
  spec.output_type = output_type;
  spec.quantize = parse_quantize(quantize);
  return {"pack_linear", Linear(spec), matrix, offsets, threads};
}

nb::object packed_linear(nb::handle input, const PackedLinear& packed, nb::handle residual,
                         nb::handle preactivation, nb::handle output, nb::handle threads) {
  return forward_arrays(input, residual, preactivation, output, packed.layer.spec().out_features)
      .forward("packed_linear", packed.layer, packed.weights, threads);
}

/// A frozen module's call, or None if its input is not plain.
nb::object frozen_linear(nb::handle input, const PackedLinear& packed, nb::handle allocator,
                         nb::handle threads) {
  if (!is_plain_tensor(input)) return nb::none();
  return forward_arrays(input, nb::none(), nb::none(), allocator, packed.layer.spec().out_features)
      .forward_frozen("packed_linear", packed, threads);
}

nb::tuple linear_backward(nb::handle output_gradient, nb::handle input, nb::handle weight,
                          nb::handle activation, Math math, nb::handle preactivation,
                          const nb::tuple& targets, bool accumulate, nb::handle threads) {
  const BackwardArrays arrays{.output_gradient = Array::rows(output_gradient, "output_gradient"),
                              .input = Array::rows(input, "input"),
                              .weight = Array::input(weight, "weight"),
                              .preactivation = Array::rows(preactivation, "preactivation")};
  const TensorView& gradient = arrays.output_gradient.view();
  const TensorView& matrix = arrays.weight.view();
  LinearSpec spec = matrix.given() ? spec_of(matrix, activation, math)
                                   : LinearSpec{.in_features = features(arrays.input.view()),
                                                .out_features = features(gradient),
                                                .activation = parse_activation(activation),
                                                .math = math};
  spec.output_type = gradient.type;
  return arrays.backward(
      "linear_backward", Linear(spec), targets, with_features(gradient.shape, spec.in_features),
      {spec.out_features, spec.in_features}, spec.out_features, accumulate, threads);
}

}  // namespace

void bind_linear(nb::module_& module) {
  PackedLinear::bind(module, "PackedLinear", "A layer's weights, made by `pack_linear`.");
  define(module, "linear", &linear);
  define(module, "pack_linear", &pack_linear);
  define(module, "packed_linear", &packed_linear);
  define(module, "frozen_linear", &frozen_linear);
  define(module, "linear_backward", &linear_backward);
}

}  // namespace treadle::python
