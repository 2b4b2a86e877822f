// The tensors of a layer that has one weight and one bias.
#pragma once

#include "treadle/tensor.hpp"

namespace treadle {

/// Plain weights, which a call reads afresh.
struct Weights {
  ConstTensorView weight = {};
  ConstTensorView bias = {};  ///< Optional.
};

/// Optional tensors of a forward pass, each with the shape of the output.
struct Extras {
  ConstTensorView residual = {};
  TensorView preactivation = {};  ///< Receives the value before the activation, for `backward`.
};

/// The tensors of a backward pass. Only the gradients that are given are computed.
struct Gradients {
  ConstTensorView output_gradient = {};
  ConstTensorView input = {};          ///< Needed for `weight_gradient`.
  ConstTensorView weight = {};         ///< Needed for `input_gradient`.
  ConstTensorView preactivation = {};  ///< Needed if the spec has an activation.
  TensorView input_gradient = {};
  TensorView weight_gradient = {};
  TensorView bias_gradient = {};
  TensorView residual_gradient = {};
  bool accumulate =
      false;  ///< Add to `weight_gradient` and `bias_gradient`, rather than overwrite.
};

}  // namespace treadle
