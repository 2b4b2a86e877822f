// Products and convolutions of a file's own integers. Their sums are exact.
#pragma once

#include "onnx/operators/quantization.hpp"

namespace treadle::onnx {

/// As `matmul`, into f32. A vector of scales or zero points has one for each row of `left`, or for
/// each column of `right`.
Expr integer_matmul(const Quantized& left, const Quantized& right, const Expr& bias = {});

/// Both are absent unless the factors are dequantised activations and weights, as in QDQ files.
Expr dequantized_matmul(const Expr& left, const Expr& right, const Expr& bias);
Expr dequantized_conv(const ConvSpec& spec, const Expr& x, const Expr& weight, const Expr& bias);

/// If that input is the result of an integer layer, and the function scales it or adds a constant
/// for each channel, a layer that does so too. Otherwise it is absent.
Expr folded_into_integer_layer(const Call& c, std::size_t place, ScalarFunction function,
                               const Expr& operand);

/// That input plus a vector for its last axis, which may be absent.
Expr with_bias(const Call& c, std::size_t place, const Expr& bias);

}  // namespace treadle::onnx
