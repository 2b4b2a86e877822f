#include "ops/conv/regions.hpp"

namespace treadle {
namespace {

Range joined(Range a, Range b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {smaller(a.begin, b.begin), larger(a.end, b.end)};
}

}  // namespace

Regions::Regions(const Windows& windows, const Coordinates& input_size, Index tile_rows,
                 bool whole_lines)
    : windows_(windows) {
  const Index outputs = volume(each(windows, &Window::outputs));
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Window& window = windows[axis];
    const bool is_inside = window.is_inside(input_size[axis]);
    if (is_inside || (whole_lines && axis == pixel_axes - 1)) {
      segments_[axis][counts_[axis]++] = {{0, window.outputs}, {0, window.taps}};
      read_padding_ |= !is_inside;
    } else {
      cut_axis(axis, input_size[axis], ceil_div(tile_rows - 1, outputs / window.outputs));
    }
  }
}

void Regions::cut_axis(int axis, Index input_size, Index shortest) {
  const Window& window = windows_[axis];
  Index& count = counts_[axis];
  for (Index output = 0; output < window.outputs; ++output) {
    const Range taps = window.taps_inside(output, input_size);
    if (count > 0) {
      Segment& last = segments_[axis][count - 1];
      if (taps == last.taps || last.outputs.size() < shortest ||
          window.outputs - output < shortest || count == most_segments) {
        read_padding_ |= taps != last.taps;
        last = {{last.outputs.begin, output + 1}, joined(last.taps, taps)};
        continue;
      }
    }
    segments_[axis][count++] = {{output, output + 1}, taps};
  }
}

std::span<const Region> Regions::write(const Patch& patch, const Box& share, const Image& sums,
                                       RowPlace* places, Region* regions) const {
  const Index a_step = patch.stride[3] * patch.position_bytes();
  const Index sums_step = windows_[3].place_step * sums.stride[3];
  std::array<Range, pixel_axes> shared{};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Window& window = windows_[axis];
    const auto outputs_before = [&](Index place) {
      return ceil_div(larger(0, place - window.place), window.place_step);
    };
    shared[axis] = {outputs_before(share.corner[axis]),
                    outputs_before(share.corner[axis] + share.size[axis])};
  }
  Index row = 0;
  Region* region = regions;
  for_each_position(counts_, [&](const Coordinates& which) {
    Box box{};
    std::array<Range, pixel_axes> taps{};
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Segment& segment = segments_[axis][which[axis]];
      box.corner[axis] = larger(segment.outputs.begin, shared[axis].begin);
      box.size[axis] = smaller(segment.outputs.end, shared[axis].end) - box.corner[axis];
      if (box.size[axis] <= 0) return;
      taps[axis] = segment.taps;
    }
    *region++ = {{row, row + volume(box.size)}, taps};
    for_each_position({box.size[0], box.size[1], box.size[2], 1}, [&](Coordinates output) {
      for (int axis = 0; axis < pixel_axes; ++axis) output[axis] += box.corner[axis];
      const RowPlace start{patch.output_bytes(output), sums.offset(place_of(windows_, output))};
      for (Index x = 0; x < box.size[3]; ++x) {
        places[row++] = {start.a + x * a_step, start.sums + x * sums_step};
      }
    });
  });
  return {regions, region};
}

}  // namespace treadle
