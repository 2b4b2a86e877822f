#pragma once

#include "onnx/operators.hpp"

namespace treadle::onnx {

inline constexpr std::string_view conv_attributes =
    "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape pads strides";

/// An Add, Sub, Mul or Div of a convolution and a constant for each channel, as a convolution with
/// other weights. Absent if the node is anything else.
Expr folded_into_conv(const Call& c, ScalarFunction function);

/// Of a Conv, or of one of its quantised forms, without its types.
ConvSpec conv_spec_of(const Call& c, const Expr& x, const Expr& weight);

}  // namespace treadle::onnx
