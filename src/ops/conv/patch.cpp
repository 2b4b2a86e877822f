#include "ops/conv/patch.hpp"

#include <cstring>

namespace treadle {
namespace {

/// Where a stride or a dilation skips most positions, each tap gets a run of its own.
bool has_runs(const Window& window) { return window.outputs * window.taps < window.reach(); }

}  // namespace

Patch Patch::in_place(const Image& image, const Coordinates& size, const Windows& windows) {
  return {image, size, each(windows, &Window::first), each(windows, &Window::stride),
          each(windows, &Window::dilation)};
}

bool Patch::is_inside(const Windows& windows, const Coordinates& size) {
  for (int axis = 0; axis < pixel_axes; ++axis) {
    if (!windows[axis].is_inside(size[axis])) return false;
  }
  return true;
}

Coordinates Patch::copy_size(const Windows& windows) {
  Coordinates size{};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Window& window = windows[axis];
    size[axis] = larger(0, smaller(window.outputs * window.taps, window.reach()));
  }
  return size;
}

Patch Patch::copy(const KernelTable& kernels, const Source& source, const Coordinates& size,
                  Index channels, const Windows& windows, const Format& format,
                  std::byte* scratch) {
  const Coordinates copied = copy_size(windows);
  Patch patch = in_place(Image::dense(scratch, copied, format.pixel_stride, format.stage.type()),
                         copied, windows);
  patch.first = {};
  if (volume(copied) == 0) return patch;
  if (format.written_channels > channels || !is_inside(windows, size)) {
    std::memset(scratch, 0, volume(copied) * format.pixel_bytes());
  }

  Coordinates runs{1, 1, 1, 1};
  Coordinates steps{1, 1, 1, 1};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    if (!has_runs(windows[axis])) continue;
    runs[axis] = windows[axis].taps;
    steps[axis] = windows[axis].stride;
    patch.stride[axis] = 1;
    patch.dilation[axis] = windows[axis].outputs;
  }
  for_each_position(runs, [&](const Coordinates& run) {
    Coordinates from{};
    Coordinates to{};
    Coordinates count{};
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Index length = copied[axis] / runs[axis];
      const Index start = windows[axis].first + run[axis] * windows[axis].dilation;
      const Index begin = start < 0 ? ceil_div(-start, steps[axis]) : 0;
      const Index end =
          start < size[axis] ? smaller(length, ceil_div(size[axis] - start, steps[axis])) : 0;
      if (begin >= end) return;
      from[axis] = start + begin * steps[axis];
      to[axis] = run[axis] * length + begin;
      count[axis] = end - begin;
    }
    Source part = source.from(from);
    for (int axis = 0; axis < pixel_axes; ++axis) {
      if (count[axis] == 1) continue;
      part.image.stride[axis] *= steps[axis];
      part.preactivation.stride[axis] *= steps[axis];
    }
    part.stage(kernels, format.stage, count, channels, patch.image.from(to));
  });
  return patch;
}

PrefetchRange range_read_by(const Correlation& correlation, const Box& box, const Image& image,
                            const Coordinates& size, Index channels) {
  const Windows windows = correlation.windows(box);
  Box read{};
  Image stepped = image;
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Window& window = windows[axis];
    const Index step = window.taps == 1 ? window.stride : 1;
    if (window.taps > 1 && has_runs(window)) return {};
    read.corner[axis] = larger(0, window.first);
    read.size[axis] =
        ceil_div(smaller(size[axis], window.first + window.reach()) - read.corner[axis], step);
    if (read.size[axis] <= 0) return {};
    if (read.size[axis] > 1) stepped.stride[axis] *= step;
  }
  stepped.data = image.from(read.corner).data;
  return stepped.prefetch_range(read.size, channels);
}

Boxes boxes_for_patches(const Correlation& correlation, const Coordinates& size, Index pixels,
                        Index widest, Index patch_pixels) {
  constexpr Index fewest_pixels = 12;
  for (;; pixels = pixels * 3 / 4) {
    const Boxes boxes(size, pixels, widest);
    const Index copied = volume(Patch::copy_size(correlation.largest_windows(boxes.largest())));
    if (copied <= patch_pixels || pixels <= fewest_pixels) return boxes;
  }
}

}  // namespace treadle
