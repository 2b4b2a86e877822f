#include "ops/pool/geometry.hpp"

#include <limits>

#include "ops/conv/axis_lists.hpp"
#include "ops/indices.hpp"
#include "runtime/cpu.hpp"

namespace treadle {

PoolSpec completed(const PoolSpec& spec) {
  if (spec.kind > PoolKind::average) {
    fail("kind is number ", static_cast<int>(spec.kind), ", expected max or average");
  }
  check_kernel(spec.kernel);
  PoolSpec complete = spec;
  const Dims ones = filled(spec.kernel, 1);
  complete.stride = completed_list("stride", spec.stride, spec.kernel, 1);
  complete.dilation = completed_list("dilation", spec.dilation, ones, 1);
  complete.padding = completed_list("padding", spec.padding, filled(spec.kernel, 0), 0);
  complete.padding_end = completed_list("padding_end", spec.padding_end, complete.padding, 0);
  if (spec.kind != PoolKind::max && complete.dilation != ones) {
    fail("dilation is ", spec.dilation, ", expected none for an average");
  }
  for (int axis = 0; axis < spec.kernel.rank(); ++axis) {
    if (complete.padding[axis] > spec.kernel[axis] / 2) {
      fail("padding is ", spec.padding, ", expected at most half of kernel ", spec.kernel);
    }
    if (complete.padding_end[axis] >= spec.kernel[axis]) {
      fail("padding_end is ", spec.padding_end, ", expected less than kernel ", spec.kernel);
    }
  }
  return complete;
}

Dims pooled_shape(const PoolSpec& spec, const Dims& input, std::string_view name) {
  checked_elements(name, input);
  const int axes = input.rank() - 2;
  if (axes != spec.kernel.rank()) {
    fail(name, " has shape ", input, ", expected a batch, channels and ", spec.kernel.rank(),
         " spatial axes");
  }
  Dims output = input;
  for (int axis = 0; axis < axes; ++axis) {
    const Index size = input[axis + 2];
    if (size == 0) fail(name, " has shape ", input, ", expected some pixels");
    const Index stride = spec.stride[axis];
    const Index end = size + spec.padding[axis];
    const Index reach = (spec.kernel[axis] - 1) * spec.dilation[axis] + 1;
    const Index slack = end + spec.padding_end[axis] - reach + (spec.ceil_mode ? stride - 1 : 0);
    if (slack < 0) {
      fail(name, " has shape ", input, ", expected enough for one output of kernel ", spec.kernel,
           " with dilation ", spec.dilation, " and padding ", spec.padding);
    }
    output[axis + 2] = slack / stride + 1;
    // Rounding up must not start a window past the input.
    if (spec.ceil_mode && slack / stride * stride >= end) --output[axis + 2];
  }
  checked_elements("output", output);
  return output;
}

PoolGeometry::PoolGeometry(const PoolSpec& spec, const Dims& input, std::string_view name)
    : takes_maximum(spec.kind == PoolKind::max) {
  const PoolSpec complete = completed(spec);
  output_shape = pooled_shape(complete, input, name);
  channels = input[1];
  extents = {pixel_sizes(input), pixel_sizes(output_shape)};
  correlation = {.kernels = &active_kernels(),
                 .math = Math::f32,
                 .scatters = false,
                 .groups = 1,
                 .inputs = 1,
                 .outputs = 1,
                 .kernel = on_pixel_axes(complete.kernel, 1),
                 .stride = on_pixel_axes(complete.stride, 1),
                 .dilation = on_pixel_axes(complete.dilation, 1),
                 .padding = on_pixel_axes(complete.padding, 0)};
  const Coordinates& size = extents.input;
  const Coordinates padding_end = on_pixel_axes(complete.padding_end, 0);
  for (int axis = 0; axis < pixel_axes; ++axis) {
    counted[axis] = spec.counts_padding
                        ? Range{-correlation.padding[axis], size[axis] + padding_end[axis]}
                        : Range{0, size[axis]};
  }
  place_steps = {0, size[2] * size[3], size[3], 1};
}

void PoolGeometry::check_indices(const Argument& indices) const {
  if (!takes_maximum) fail("indices is given, expected none for an average");
  treadle::check_indices(indices, output_shape);
  const Index pixels = extents.input[1] * place_steps[1];
  if (pixels > std::numeric_limits<std::int32_t>::max()) {
    fail("indices is given for images of ", pixels, " pixels, expected fewer than 2^31");
  }
}

/// What a window hangs past the padding, in ceil mode, never counts.
float PoolGeometry::divisor(int axis, Index output) const {
  const Index start = output * correlation.stride[axis] - correlation.padding[axis];
  return float(smaller(start + correlation.kernel[axis], counted[axis].end) -
               larger(start, counted[axis].begin));
}

/// In place, a box takes long runs of memory. In a copy, more pixels share its margin, unless the
/// image is too small to have any.
ChannelBlocks PoolGeometry::channel_blocks(bool is_channels_last) const {
  const bool is_small = extents.input[1] * place_steps[1] <= 64;
  return {channels, 16, is_channels_last ? 1024 : is_small ? 64 : 32};
}

double PoolGeometry::cycles() const {
  return double(volume(extents.output)) * double(correlation.taps()) * double(channels) / 4;
}

void copy_indices(const KernelTable& kernels, const Coordinates& size, Index channels,
                  const Image& source, const Image& target) {
  const auto [runs, run] =
      split_axes(size, std::min(source.even_axes(size), target.even_axes(size)));
  const Index rows = volume(run);
  for_each_position(runs, [&, part = run](const Coordinates& at) {
    kernels.convert_indices(
        {rows, channels, source.from(at).rows(part), target.from(at).rows(part)});
  });
}

}  // namespace treadle
