#include "ops/conv/regions.hpp"

namespace treadle {
namespace {

Range joined(Range a, Range b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {smaller(a.begin, b.begin), larger(a.end, b.end)};
}

/// Wide filters leave many corners. Each is a region of one row for each image, and reads its
/// weights for those alone. On short lines, a copy and the padding's multiply-adds cost less.
bool has_costly_corners(const Windows& windows) {
  constexpr Index fewest_corner_rows = 4;
  constexpr Index fewest_taps = 5;
  constexpr Index longest_line = 24;
  const Window& line = windows[3];
  return windows[0].outputs < fewest_corner_rows && windows[2].taps >= fewest_taps &&
         line.taps >= fewest_taps && line.outputs > line.taps && line.outputs <= longest_line &&
         line.stride == 1 && line.dilation == 1;
}

/// Writes the places of a box of outputs, and returns their end.
template <int Axis = 0>
TREADLE_INLINE RowPlace* write_places(RowPlace origin, const RowPlace* steps, const Range* outputs,
                                      RowPlace* place) {
  const RowPlace step = steps[Axis];
  RowPlace at{origin.a + outputs[Axis].begin * step.a,
              origin.sums + outputs[Axis].begin * step.sums};
  for (Index left = outputs[Axis].size(); left > 0; --left, at.a += step.a, at.sums += step.sums) {
    if constexpr (Axis + 1 < pixel_axes) {
      place = write_places<Axis + 1>(at, steps, outputs, place);
    } else {
      *place++ = at;
    }
  }
  return place;
}

}  // namespace

Regions::Regions(const Windows& windows, const Coordinates& input_size, Index tile_rows,
                 bool whole_lines)
    : windows_(windows) {
  const Index outputs = volume(each(windows, &Window::outputs));
  whole_lines |= has_costly_corners(windows);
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
  const Index room = input_size - 1 - window.first - (window.taps - 1) * window.dilation;
  const Index last_inside = smaller(window.outputs - 1, room / window.stride);
  for (Index output = 0; output < window.outputs; ++output) {
    const Range taps = window.taps_inside(output, input_size);
    if (count > 0) {
      Segment& last = segments_[axis][count - 1];
      if (taps == last.taps || last.outputs.size() < shortest ||
          window.outputs - output < shortest || count == most_segments) {
        read_padding_ |= taps != last.taps;
        // The interior is all alike.
        if (taps.size() == window.taps) output = larger(output, last_inside);
        last = {{last.outputs.begin, output + 1}, joined(last.taps, taps)};
        continue;
      }
    }
    segments_[axis][count++] = {{output, output + 1}, taps};
  }
}

Range Regions::taps(int axis) const {
  Range all{0, 0};
  for (Index i = 0; i < counts_[axis]; ++i) all = joined(all, segments_[axis][i].taps);
  return all;
}

std::span<const Region> Regions::write(const Patch& patch, const Box& share, const Image& sums,
                                       RowPlace* places, Region* regions) const {
  const Index element = element_bytes(patch.image.type);
  const RowPlace origin{patch.output_bytes({}), sums.offset(place_of(windows_, {}))};
  RowPlace steps[pixel_axes];
  std::array<Range, pixel_axes> shared{};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Window& window = windows_[axis];
    steps[axis] = {patch.stride[axis] * patch.image.stride[axis] * element,
                   window.place_step * sums.stride[axis]};
    const auto outputs_before = [&](Index place) {
      const Index past = larger(0, place - window.place);
      return window.place_step == 1 ? past : ceil_div(past, window.place_step);
    };
    shared[axis] = {outputs_before(share.corner[axis]),
                    outputs_before(share.corner[axis] + share.size[axis])};
  }
  RowPlace* place = places;
  Region* region = regions;
  for_each_position(counts_, [&](const Coordinates& which) {
    Range outputs[pixel_axes];
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Segment& segment = segments_[axis][which[axis]];
      outputs[axis] = {larger(segment.outputs.begin, shared[axis].begin),
                       smaller(segment.outputs.end, shared[axis].end)};
      if (outputs[axis].size() <= 0) return;
      region->taps[axis] = segment.taps;
    }
    region->rows.begin = place - places;
    place = write_places(origin, steps, outputs, place);
    region++->rows.end = place - places;
  });
  return {regions, region};
}

}  // namespace treadle
