// The attributes that convolutions and pooling share.
#pragma once

#include "onnx/operators.hpp"

namespace treadle::onnx {

struct WindowLists {
  /// For images of that shape. Throws Error unless there is a size for each of their axes.
  WindowLists(const Call& c, const Ints& images, const std::vector<Index>& kernel_sizes);

  Index reach(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  /// Shares that much between both ends, with the odd one where `auto_pad` says.
  void spread_padding(const Call& c, int axis, Index total);
  /// If `auto_pad` asks for it, so that there is an output for each stride of the images.
  void pad_to_same(const Call& c, const Ints& images);

  Dims kernel;
  Dims stride;
  Dims dilation;
  Dims before;
  Dims after;
};

/// An Add, Sub, Mul or Div of a convolution and a constant for each channel, as a convolution with
/// other weights. Absent if the node is anything else.
Expr folded_into_conv(const Call& c, ScalarFunction function);

/// Of a Conv, or of one of its quantised forms, without its types.
ConvSpec conv_spec_of(const Call& c, const Expr& x, const Expr& weight);

}  // namespace treadle::onnx
