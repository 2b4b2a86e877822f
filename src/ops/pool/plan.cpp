#include "base/memory.hpp"
#include "kernels/pool_line.hpp"
#include "ops/conv/axis_lists.hpp"
#include "ops/pool/pool.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

constexpr Index piece_taps = 512;
constexpr Index box_floats = 8 * kib;
constexpr Index patch_floats = 64 * kib;

/// Pooling has the windows of a convolution that gathers.
Correlation pool_geometry(const PoolSpec& spec) {
  return {.kernels = &active_kernels(),
          .math = Math::f32,
          .scatters = false,
          .groups = 1,
          .inputs = 1,
          .outputs = 1,
          .kernel = on_pixel_axes(spec.kernel, 1),
          .stride = on_pixel_axes(spec.stride, 1),
          .dilation = on_pixel_axes(spec.dilation, 1),
          .padding = on_pixel_axes(spec.padding, 0)};
}

Extents checked_extents(const PoolSpec& spec, const Argument& input, const Argument& output) {
  check_tensor(input);
  check_tensor(output, pooled_shape(spec, input.shape));
  return {pixel_sizes(input.shape), pixel_sizes(output.shape)};
}

Correlation with_kernel(Correlation geometry, const Coordinates& kernel) {
  geometry.kernel = kernel;
  return geometry;
}

}  // namespace

PoolCall::PoolCall(const PoolSpec& spec, const ConstTensorView& input, const TensorView& output,
                   int workers)
    : spec_(completed(spec)),
      extents_(checked_extents(spec_, {"input", input}, {"output", output})),
      input_(Image::of({"input", input})),
      output_{Image::of({"output", output})},
      in_place_(input_.channel_stride == 1),
      geometry_(pool_geometry(spec_)),
      pieces_(geometry_.kernel, piece_taps, piece_taps),
      // In place, a box takes long runs of memory. In a copy, more pixels share its margin.
      channels_(input.shape[1], 16, in_place_ ? 256 : 32),
      boxes_(boxes_for_patches(with_kernel(geometry_, pieces_.largest()), extents_.output,
                               box_floats / larger(1, channels_.largest()), 128,
                               patch_floats / larger(1, channels_.largest()))) {
  const Coordinates& box = boxes_.largest();
  const Windows windows = with_kernel(geometry_, pieces_.largest()).largest_windows(box);
  Layout layout;
  patch_offset_ =
      layout.add_floats(in_place_ ? 0 : volume(Patch::copy_size(windows)) * channels_.largest());
  pixels_offset_ = layout.add_floats(volume(box) * channels_.largest());
  spans_offset_ = layout.add(box[3] * Index{sizeof(PoolSpan)});
  const double reads =
      double(volume(extents_.output)) * double(geometry_.taps()) * double(input.shape[1]);
  needs_ = {workers_for(reads / 4, workers), 0, layout.bytes()};
  channels_.share(boxes_.count(), needs_.workers);
}

void PoolCall::run(Worker& worker) const {
  worker.phase(boxes_.count() * channels_.count(), [&](Index tile) {
    std::byte* scratch = worker.own_scratch();
    const Box box = boxes_.at(tile / channels_.count());
    const Range channels = channels_.at(tile % channels_.count());
    const Sink sink = output_.from(box.corner, channels.begin);
    const Image pixels = sink.can_hold_sums() ? sink.output
                                              : Image::dense(scratch + pixels_offset_, box.size,
                                                             channels_.largest());
    for (Index piece = 0; piece < pieces_.count(); ++piece) {
      add_piece(input_.from({}, channels.begin), box, piece, channels.size(), pixels, scratch);
    }
    sink.finish(*geometry_.kernels, box.size, channels.size(), pixels);
  });
}

/// What a window hangs past the padding, in ceil mode, never counts.
float PoolCall::divisor(int axis, const Window& whole, Index output) const {
  const Index margin = spec_.counts_padding ? geometry_.padding[axis] : 0;
  Window padded = whole;
  padded.first += margin;
  return float(padded.taps_inside(output, extents_.input[axis] + 2 * margin).size());
}

void PoolCall::add_piece(const Image& input, const Box& box, Index piece, Index channels,
                         const Image& pixels, std::byte* scratch) const {
  const KernelTable& kernels = *geometry_.kernels;
  const Windows whole = geometry_.windows(box);
  const Box taps = pieces_.at(piece);
  Windows windows = whole;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    windows[axis].first += taps.corner[axis] * windows[axis].dilation;
    windows[axis].taps = taps.size[axis];
  }
  const Patch patch = in_place_ ? Patch::in_place(input, extents_.input, windows)
                                : Patch::copy(kernels, {input}, extents_.input, channels, windows,
                                              {geometry_.f32_stage(), channels_.largest()},
                                              scratch + patch_offset_);

  const bool divides = spec_.kind == PoolKind::average && piece + 1 == pieces_.count();
  const Index element = element_bytes(patch.image.type);
  const auto span = [&](int axis, Index output) {
    const Range inside = windows[axis].taps_inside(output, extents_.input[axis]);
    const Index position =
        patch.first[axis] + output * patch.stride[axis] + inside.begin * patch.dilation[axis];
    return PoolSpan{inside.size() > 0 ? position * patch.image.stride[axis] * element : 0,
                    inside.size(), divides ? divisor(axis, whole[axis], output) : 1};
  };
  auto* columns = reinterpret_cast<PoolSpan*>(scratch + spans_offset_);
  for (Index x = 0; x < box.size[3]; ++x) columns[x] = span(3, x);
  for_each_position({box.size[0], box.size[1], box.size[2], 1}, [&](const Coordinates& line) {
    kernels.pool({.takes_maximum = spec_.kind == PoolKind::max,
                  .continues = piece > 0,
                  .count = box.size[3],
                  .channels = channels,
                  .input = patch.image.data + span(0, line[0]).offset,
                  .type = patch.image.type,
                  .slices = span(1, line[1]),
                  .rows = span(2, line[2]),
                  .columns = columns,
                  .slice_bytes = patch.tap_bytes({0, 1, 0, 0}),
                  .row_bytes = patch.tap_bytes({0, 0, 1, 0}),
                  .column_bytes = patch.tap_bytes({0, 0, 0, 1}),
                  .pixels = pixels.floats(line),
                  .pixel_stride = pixels.stride[3]});
  });
}

}  // namespace treadle
