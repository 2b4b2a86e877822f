#pragma once

#include "ops/integer/arguments.hpp"

namespace treadle {

/// The tensors of a layer's forward pass. With packed weights, the plain ones are not given.
struct ForwardArguments {
  ForwardArguments(const LayerTypes& layer_types, const ConstTensorView& input_view,
                   const Weights& plain, const TensorView& output_view, const Extras& given_extras)
      : types(layer_types),
        extras(given_extras),
        input(Argument("input", input_view).of_any_type(types.takes_integers())),
        weight("weight", plain.weight),
        bias("bias", plain.bias),
        scales("scales", plain.scales),
        zero_points("zero_points", plain.zero_points),
        output(Argument("output", output_view).of_any_type(types.takes_integers())),
        residual("residual", extras.residual),
        preactivation("preactivation", extras.preactivation) {}

  /// Checks the rest, once the input and the weights have been.
  void check(const Dims& output_shape) const {
    if (types.takes_integers()) check_bytes(input);
    check_tensor(output, output_shape);
    check_type(output, types.output_type);
    check_quantization("input_quantization", extras.input_quantization, input);
    check_quantization("output_quantization", extras.output_quantization, output);
    if (output.type == DataType::s32 && (residual.given || preactivation.given)) {
      fail((residual.given ? residual : preactivation).name,
           " is given, expected none: an s32 output gets the sums alone");
    }
    check_optional(residual, output_shape);
    check_optional(preactivation, output_shape);
    check_no_overlap({output, preactivation}, {input, weight, bias, scales, zero_points});
    if (residual.given && !same_view(residual, output))
      check_no_overlap({output, preactivation}, {residual});
  }

  const LayerTypes& types;
  const Extras& extras;
  Argument input;
  Argument weight;
  Argument bias;
  Argument scales;
  Argument zero_points;
  Argument output;
  Argument residual;
  Argument preactivation;
};

/// The memory that weights are packed into overlaps none of them.
inline void check_apart(std::span<const std::byte> memory, const Weights& weights) {
  check_no_overlap({{"memory", raw_view(memory)}}, {{"weight", weights.weight},
                                                    {"bias", weights.bias},
                                                    {"scales", weights.scales},
                                                    {"zero_points", weights.zero_points}});
}

}  // namespace treadle
