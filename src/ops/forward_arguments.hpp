#pragma once

#include "base/checks.hpp"
#include "treadle/layer_tensors.hpp"

namespace treadle {

/// The tensors of a layer's forward pass. With packed weights, the plain ones are not given.
struct ForwardArguments {
  ForwardArguments(const ConstTensorView& input_view, const Weights& plain,
                   const TensorView& output_view, const Extras& extras)
      : input("input", input_view),
        weight("weight", plain.weight),
        bias("bias", plain.bias),
        output("output", output_view),
        residual("residual", extras.residual),
        preactivation("preactivation", extras.preactivation) {}

  /// Checks the rest, once the input and the weights have been.
  void check(const Dims& output_shape, DataType output_type) const {
    check_tensor(output, output_shape);
    check_type(output, output_type);
    check_optional(residual, output_shape);
    check_optional(preactivation, output_shape);
    check_no_overlap({output, preactivation}, {input, weight, bias});
    if (residual.given && !same_view(residual, output))
      check_no_overlap({output, preactivation}, {residual});
  }

  Argument input;
  Argument weight;
  Argument bias;
  Argument output;
  Argument residual;
  Argument preactivation;
};

}  // namespace treadle
