// The tensors of a layer that has one weight and one bias.
//
// A host that quantises by itself gives the spec a `weight_type` of s8. The input is then u8 or s8,
// and the sum of (input - its zero point) * (weight - its zero point) is exact. An s32 output gets
// that sum alone, modulo 2^32. Any other gets it times both scales, with the bias, the residual and
// the activation in f32. A u8 or s8 output is then multiplied by 1 / its scale, rounded to nearest
// with ties to even, moved by its zero point and saturated.
#pragma once

#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// Plain weights, which a call reads afresh.
struct Weights {
  ConstTensorView weight = {};
  ConstTensorView bias = {};  ///< Optional.
  /// Of an s8 weight, both optional: one for each output channel, or one for all.
  ConstTensorView scales = {};       ///< f32. By default, 1.
  ConstTensorView zero_points = {};  ///< s8. By default, 0.
};

/// All that a forward pass may be given besides. The tensors have the shape of the output.
struct Extras {
  ConstTensorView residual = {};
  TensorView preactivation = {};  ///< Receives the value before the activation, for `backward`.
  Quantization input_quantization = {};   ///< Of a u8 or s8 input.
  Quantization output_quantization = {};  ///< Of a u8 or s8 output.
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
