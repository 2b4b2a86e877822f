#include "ops/conv/regions.hpp"

namespace treadle {
namespace {

struct Segment {
  Range outputs;
  Range taps;
};

struct Segments {
  static constexpr Index most = 32;

  std::array<Segment, most> items;
  Index count = 0;
};

Range joined(Range a, Range b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {smaller(a.begin, b.begin), larger(a.end, b.end)};
}

void cut_axis(const Window& window, Index input_size, Index shortest, Segments& segments) {
  for (Index output = 0; output < window.outputs; ++output) {
    const Range taps = window.taps_inside(output, input_size);
    if (segments.count > 0) {
      Segment& last = segments.items[segments.count - 1];
      const bool is_same = taps == last.taps;
      if (is_same || last.outputs.size() < shortest || window.outputs - output < shortest ||
          segments.count == Segments::most) {
        last = {{last.outputs.begin, output + 1}, joined(last.taps, taps)};
        continue;
      }
    }
    segments.items[segments.count++] = {{output, output + 1}, taps};
  }
}

}  // namespace

std::span<const Region> find_regions(const Windows& windows, const Coordinates& input_size,
                                     const Patch& patch, const Image& sums, Index tile_rows,
                                     bool whole_lines, RowPlace* places, Region* regions) {
  const Index outputs = volume(each(windows, &Window::outputs));
  std::array<Segments, pixel_axes> axes;
  Coordinates counts{};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Window& window = windows[axis];
    Segments& segments = axes[axis];
    const bool is_inside = window.first >= 0 && window.first + window.reach() <= input_size[axis];
    if (is_inside || (whole_lines && axis == pixel_axes - 1)) {
      segments.items[segments.count++] = {{0, window.outputs}, {0, window.taps}};
    } else {
      cut_axis(window, input_size[axis], ceil_div(tile_rows - 1, outputs / window.outputs),
               segments);
    }
    counts[axis] = segments.count;
  }

  const Index a_step = patch.stride[3] * patch.position_bytes();
  const Index sums_step = windows[3].place_step * sums.stride[3];
  Index row = 0;
  Region* region = regions;
  for_each_position(counts, [&](const Coordinates& which) {
    Box box{};
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Segment& segment = axes[axis].items[which[axis]];
      box.corner[axis] = segment.outputs.begin;
      box.size[axis] = segment.outputs.size();
      region->taps[axis] = segment.taps;
    }
    region->rows = {row, row + volume(box.size)};
    ++region;
    for_each_position({box.size[0], box.size[1], box.size[2], 1}, [&](Coordinates output) {
      for (int axis = 0; axis < pixel_axes; ++axis) output[axis] += box.corner[axis];
      const RowPlace start{patch.output_bytes(output), sums.offset(place_of(windows, output))};
      for (Index x = 0; x < box.size[3]; ++x) {
        places[row++] = {start.a + x * a_step, start.sums + x * sums_step};
      }
    });
  });
  return {regions, region};
}

}  // namespace treadle
