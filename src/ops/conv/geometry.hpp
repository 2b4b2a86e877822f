// The two forms that every pass over data takes. Along each axis, with k a tap:
//
//   gathering    output[o] += input[o * stride + k * dilation - padding] * weight[k]
//   scattering   output[i * stride + k * dilation - padding] += input[i] * weight[k]
//
// A convolution gathers and its input gradient scatters; a transposed one does the opposite. The
// outputs of one residue modulo the stride, a "phase", gather from some of the taps, so the
// algorithms only ever gather, and never multiply by inserted zeros.
#pragma once

#include "ops/conv/boxes.hpp"
#include "ops/integer/columns.hpp"

namespace treadle {

/// One phase of a box, along one axis. Its output o, at `place + o * place_step` in the box, takes
/// its tap t, which is the filter's `tap + t * tap_step`, from `first + o * stride + t * dilation`.
struct Window {
  /// The taps of output o that fall inside an input of this size.
  Range taps_inside(Index output, Index size) const {
    const Index start = first + output * stride;
    if (start >= 0 && start + (taps - 1) * dilation < size) return {0, taps};
    const Index begin = start < 0 ? ceil_div(-start, dilation) : 0;
    const Index end = start < size ? smaller(taps, ceil_div(size - start, dilation)) : 0;
    return begin < end ? Range{begin, end} : Range{0, 0};
  }
  /// From the first position that it reads to the last.
  Index reach() const { return (outputs - 1) * stride + (taps - 1) * dilation + 1; }

  bool is_inside(Index size) const { return first >= 0 && first + reach() <= size; }

  Index outputs = 0;
  Index place = 0;
  Index place_step = 0;
  Index taps = 0;
  Index tap = 0;
  Index tap_step = 0;
  Index first = 0;
  Index stride = 0;
  Index dilation = 0;
};

using Windows = std::array<Window, pixel_axes>;

/// Where an output of a phase is in its box.
inline Coordinates place_of(const Windows& windows, Coordinates output) {
  for (int axis = 0; axis < pixel_axes; ++axis) {
    output[axis] = windows[axis].place + output[axis] * windows[axis].place_step;
  }
  return output;
}

/// The batch is axis 0, with one tap.
struct Correlation {
  Index taps() const { return volume(kernel); }
  DataType rounding() const { return rounding_of(math); }
  /// For the algorithms that multiply in f32, whatever instructions the CPU has.
  AStage f32_stage() const { return AStage(kernels->select(), rounding()); }

  /// The other form, from the outputs back to the inputs.
  Correlation reversed() const;

  /// The windows of one phase.
  Windows windows(const Box& box, const Coordinates& phase = {}) const;
  /// Windows that are at least as large as any of a box of this size.
  Windows largest_windows(const Coordinates& size) const;

  template <class Body>
  void for_each_phase(const Box& box, const Body& body) const {
    Coordinates phases{1, 1, 1, 1};
    for (int axis = 0; scatters && axis < pixel_axes; ++axis) {
      phases[axis] = smaller(stride[axis], box.size[axis]);
    }
    for_each_position(phases, [&](const Coordinates& phase) { body(windows(box, phase)); });
  }

  /// Where a tap of these windows is among the filter's.
  Index tap_number(const Windows& windows, const Coordinates& tap) const {
    Index number = 0;
    for (int axis = 1; axis < pixel_axes; ++axis) {
      number = number * kernel[axis] + windows[axis].tap + tap[axis] * windows[axis].tap_step;
    }
    return number;
  }

  const KernelTable* kernels;
  Math math;
  bool scatters;
  Index groups;
  Index inputs;  ///< Channels of one group.
  Index outputs;
  Coordinates kernel;
  Coordinates stride;
  Coordinates dilation;
  Coordinates padding;
  Encoding encoding = Encoding::floats;
};

/// The pixels of a call.
struct Extents {
  Extents reversed() const { return {output, input}; }

  Coordinates input;
  Coordinates output;
};

/// Calls `body(output, place)` for the first output of each line of a phase.
template <class Body>
void for_each_line(const Windows& windows, const Body& body) {
  for_each_position({windows[0].outputs, windows[1].outputs, windows[2].outputs, 1},
                    [&](const Coordinates& output) { body(output, place_of(windows, output)); });
}

/// Calls `body(tap)` for the first tap of each line of taps that this output finds inside the
/// input.
template <class Body>
void for_taps_inside(const Windows& windows, const Coordinates& output,
                     const Coordinates& input_size, const Body& body) {
  const Range slices = windows[1].taps_inside(output[1], input_size[1]);
  const Range rows = windows[2].taps_inside(output[2], input_size[2]);
  for (Index slice = slices.begin; slice < slices.end; ++slice) {
    for (Index row = rows.begin; row < rows.end; ++row) body(Coordinates{0, slice, row, 0});
  }
}

/// One field of each window.
inline Coordinates each(const Windows& windows, Index Window::* field) {
  return {windows[0].*field, windows[1].*field, windows[2].*field, windows[3].*field};
}

}  // namespace treadle
