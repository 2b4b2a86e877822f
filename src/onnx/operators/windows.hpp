// The attributes that convolutions and pooling share.
#pragma once

#include "onnx/operators.hpp"

namespace treadle::onnx {

struct WindowAttributes {
  /// For images of that shape. Throws Error unless there is a size for each of their axes.
  WindowAttributes(const Call& c, const Ints& images, const std::vector<Index>& kernel_sizes);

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

/// An attribute of `count` sizes from `least` on. If it is missing, all of them are `otherwise`.
Dims window_attribute(const Call& c, std::string_view name, std::size_t count, Index otherwise,
                      Index least);

}  // namespace treadle::onnx
