// What the bindings of Linear and Conv share: both have one weight and one bias.
#pragma once

#include <string_view>
#include <utility>

#include "array.hpp"
#include "call.hpp"
#include "treadle/layer_tensors.hpp"
#include "treadle/packed_weights.hpp"

namespace treadle::python {

template <class Layer>
struct Packed {
  Packed(std::string_view name, Layer packer, const Array& weight, const Array& bias,
         nb::handle threads)
      : layer(std::move(packer)) {
    run(name, threads,
        [&](const Context& context) { weights = layer.pack(weight.view(), bias.view(), context); });
  }

  static void bind(nb::module_& module, const char* name, const char* description) {
    nb::class_<Packed>(module, name, description)
        .def_prop_ro("nbytes", [](const Packed& self) { return self.weights.bytes().size(); })
        .def_prop_ro("quantized", [](const Packed& self) { return self.layer.is_quantized(); })
        .def_prop_ro("_output_type",
                     [](const Packed& self) { return self.layer.spec().output_type; });
  }

  Layer layer;
  PackedWeights weights;
};

/// The tensors of a forward pass, other than its weights.
struct ForwardArrays {
  ForwardArrays(Array input_array, Array residual_array, nb::handle preactivation_target,
                nb::handle output_target, const Dims& output_shape)
      : input(std::move(input_array)),
        residual(std::move(residual_array)),
        output(Array::output(output_target, "out", output_shape)),
        preactivation(Array::output(preactivation_target, "preactivation", output_shape)) {}

  template <class Layer, class AnyWeights>
  nb::object forward(std::string_view name, const Layer& layer, const AnyWeights& weights,
                     nb::handle threads) const {
    run(name, threads, [&](const Context& context) {
      layer.forward(input.view(), weights, output.view(), context,
                    {.residual = residual.view(), .preactivation = preactivation.view()});
    });
    return output.object();
  }

  /// None if the input has another type than the output, which is a matter for PyTorch.
  template <class Layer>
  nb::object forward_frozen(std::string_view name, const Packed<Layer>& packed,
                            nb::handle threads) const {
    if (input.view().type != output.view().type) return nb::none();
    return forward(name, packed.layer, packed.weights, threads);
  }

  Array input;
  Array residual;
  Array output;
  Array preactivation;
};

/// The tensors that a backward pass reads.
struct BackwardArrays {
  /// `targets` and the result hold the gradients of input, weight, bias and residual, or None.
  template <class Layer>
  nb::tuple backward(std::string_view name, const Layer& layer, const nb::tuple& targets,
                     const Dims& input_shape, const Dims& weight_shape, Index outputs,
                     bool accumulate, nb::handle threads) const {
    const Array of_input = Array::output(targets[0], "input_gradient", input_shape);
    const Array of_weight = Array::output(targets[1], "weight_gradient", weight_shape);
    const Array of_bias = Array::output(targets[2], "bias_gradient", {outputs});
    const Array of_residual =
        Array::output(targets[3], "residual_gradient", output_gradient.view().shape);
    run(name, threads, [&](const Context& context) {
      layer.backward({.output_gradient = output_gradient.view(),
                      .input = input.view(),
                      .weight = weight.view(),
                      .preactivation = preactivation.view(),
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

  Array output_gradient;
  Array input;
  Array weight;
  Array preactivation;
};

}  // namespace treadle::python
