#include "onnx/operators/windows.hpp"

#include <algorithm>

namespace treadle::onnx {
namespace {

constexpr Index most_window_size = Index{1} << 24;

}  // namespace

Dims window_attribute(const Call& c, std::string_view name, std::size_t count, Index otherwise,
                      Index least) {
  std::vector<Index> list = c.integers(name);
  if (list.empty()) list.assign(count, otherwise);
  if (list.size() != count || std::ranges::min(list) < least ||
      std::ranges::max(list) > most_window_size) {
    refuse("the attribute ", name, " has wrong values, expected ", count, " from ", least,
           " to 2^24");
  }
  return Dims(list);
}

WindowAttributes::WindowAttributes(const Call& c, const Ints& images,
                                   const std::vector<Index>& kernel_sizes)
    : kernel(kernel_sizes) {
  const std::size_t axes = kernel_sizes.size();
  if (axes < 1 || axes > 3) refuse("the kernel has ", axes, " axes, expected 1 to 3");
  if (std::ranges::min(kernel) < 1 || std::ranges::max(kernel) > most_window_size)
    refuse("the kernel is ", kernel, ", expected sizes from 1 to 2^24");
  if (images.size() != axes + 2)
    fail("input has shape ", hints_of(images), ", expected a batch, channels and ", axes,
         " spatial axes");
  stride = window_attribute(c, "strides", axes, 1, 1);
  dilation = window_attribute(c, "dilations", axes, 1, 1);
  const std::string_view automatic = c.string("auto_pad", "NOTSET");
  const Dims pads = window_attribute(c, automatic == "NOTSET" ? "pads" : "", 2 * axes, 0, 0);
  before = Dims(std::span(pads.begin(), axes));
  after = Dims(std::span(pads.begin() + axes, axes));
}

void WindowAttributes::spread_padding(const Call& c, int axis, Index total) {
  before[axis] = c.string("auto_pad", "NOTSET") == "SAME_UPPER" ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

void WindowAttributes::pad_to_same(const Call& c, const Ints& images) {
  if (!c.string("auto_pad", "NOTSET").starts_with("SAME")) return;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    spread_padding(c, axis,
                   larger(0, reach(axis) - 1 - ((images[axis + 2] - 1) % stride[axis]).fixed()));
  }
}

}  // namespace treadle::onnx
