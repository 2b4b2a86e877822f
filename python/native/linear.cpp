#include "treadle/linear.hpp"

#include <string>

#include "array.hpp"
#include "bindings.hpp"
#include "call.hpp"
#include "treadle/error.hpp"

namespace treadle::python {
namespace {

struct PackedLinear {
  Linear linear;
  PackedWeights weights;
};

Index features(const TensorView& rows) {
  return rows.shape.rank() > 0 ? rows.shape[rows.shape.rank() - 1] : 0;
}

LinearSpec spec_of(const TensorView& weight, nb::handle activation, Math math) {
  if (weight.shape.rank() != 2) {
    throw Error("weight has " + std::to_string(weight.shape.rank()) +
                " axes, expected 2: [out_features, in_features]");
  }
  return {.in_features = weight.shape[1],
          .out_features = weight.shape[0],
          .activation = parse_activation(activation),
          .weight_type = weight.type,
          .math = math};
}

/// The tensors of a forward pass, other than its weights.
struct ForwardArrays {
  ForwardArrays(nb::handle input_rows, nb::handle residual_rows, nb::handle preactivation_target,
                nb::handle output_target, Index out_features)
      : input(Array::rows(input_rows, "input")),
        residual(Array::rows(residual_rows, "residual")),
        output(
            Array::output(output_target, "out", with_features(input.view().shape, out_features))),
        preactivation(Array::output(preactivation_target, "preactivation", output.view().shape)) {}

  template <class AnyWeights>
  nb::object forward(std::string_view name, const Linear& linear, const AnyWeights& weights,
                     nb::handle threads) const {
    run(name, threads, [&](const Context& context) {
      linear.forward(input.view(), weights, output.view(), context,
                     {.residual = residual.view(), .preactivation = preactivation.view()});
    });
    return output.object();
  }

  Array input;
  Array residual;
  Array output;
  Array preactivation;
};

nb::object linear(nb::handle input, nb::handle weight, nb::handle bias, nb::handle activation,
                  Math math, nb::handle residual, nb::handle preactivation, nb::handle output,
                  nb::handle threads) {
  const Array matrix = Array::input(weight, "weight");
  const Array offsets = Array::input(bias, "bias");
  LinearSpec spec = spec_of(matrix.view(), activation, math);
  const ForwardArrays arrays(input, residual, preactivation, output, spec.out_features);
  spec.output_type = arrays.output.view().type;
  return arrays.forward("linear", Linear(spec),
                        Weights{.weight = matrix.view(), .bias = offsets.view()}, threads);
}

PackedLinear pack_linear(nb::handle weight, nb::handle bias, nb::handle activation, Math math,
                         DataType output_type, nb::handle threads) {
  const Array matrix = Array::input(weight, "weight");
  const Array offsets = Array::input(bias, "bias");
  LinearSpec spec = spec_of(matrix.view(), activation, math);
  spec.output_type = output_type;
  PackedLinear packed{.linear = Linear(spec), .weights = {}};
  run("pack_linear", threads, [&](const Context& context) {
    packed.weights = packed.linear.pack(matrix.view(), offsets.view(), context);
  });
  return packed;
}

nb::object packed_linear(nb::handle input, const PackedLinear& packed, nb::handle residual,
                         nb::handle preactivation, nb::handle output, nb::handle threads) {
  return ForwardArrays(input, residual, preactivation, output, packed.linear.spec().out_features)
      .forward("packed_linear", packed.linear, packed.weights, threads);
}

/// `targets` and the result hold the gradients of input, weight, bias and residual, or None.
nb::tuple linear_backward(nb::handle output_gradient, nb::handle input, nb::handle weight,
                          nb::handle activation, Math math, nb::handle preactivation,
                          const nb::tuple& targets, bool accumulate, nb::handle threads) {
  const Array gradient = Array::rows(output_gradient, "output_gradient");
  const Array rows = Array::rows(input, "input");
  const Array matrix = Array::input(weight, "weight");
  const Array saved = Array::rows(preactivation, "preactivation");
  const Dims& shape = gradient.view().shape;
  LinearSpec spec = matrix.view().given() ? spec_of(matrix.view(), activation, math)
                                          : LinearSpec{.in_features = features(rows.view()),
                                                       .out_features = features(gradient.view()),
                                                       .activation = parse_activation(activation),
                                                       .math = math};
  spec.output_type = gradient.view().type;

  const Array of_input =
      Array::output(targets[0], "input_gradient", with_features(shape, spec.in_features));
  const Array of_weight =
      Array::output(targets[1], "weight_gradient", {spec.out_features, spec.in_features});
  const Array of_bias = Array::output(targets[2], "bias_gradient", {spec.out_features});
  const Array of_residual = Array::output(targets[3], "residual_gradient", shape);
  run("linear_backward", threads, [&](const Context& context) {
    Linear(spec).backward({.output_gradient = gradient.view(),
                           .input = rows.view(),
                           .weight = matrix.view(),
                           .preactivation = saved.view(),
                           .input_gradient = of_input.view(),
                           .weight_gradient = of_weight.view(),
                           .bias_gradient = of_bias.view(),
                           .residual_gradient = of_residual.view(),
                           .accumulate = accumulate},
                          context);
  });
  return nb::make_tuple(of_input.object(), of_weight.object(), of_bias.object(),
                        of_residual.object());
}

}  // namespace

void bind_linear(nb::module_& module) {
  nb::class_<PackedLinear>(module, "PackedLinear", "A layer's weights, made by `pack_linear`.")
      .def_prop_ro("nbytes", [](const PackedLinear& self) { return self.weights.bytes().size(); })
      .def_prop_ro("_output_type",
                   [](const PackedLinear& self) { return self.linear.spec().output_type; });
  define(module, "linear", &linear);
  define(module, "pack_linear", &pack_linear);
  define(module, "packed_linear", &packed_linear);
  define(module, "linear_backward", &linear_backward);
}

}  // namespace treadle::python
