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

  Index outputs;
  Index place;
  Index place_step;
  Index taps;
  Index tap;
  Index tap_step;
  Index first;
  Index stride;
  Index dilation;
};

using Windows = std::array<Window, pixel_axes>;

/// The batch is axis 0, with one tap.
struct Correlation {
  Index taps() const { return volume(kernel); }
  bool rounds() const { return math == Math::bf16; }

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
};

/// The pixels of a call.
struct Extents {
  Extents reversed() const { return {output, input}; }

  Coordinates input;
  Coordinates output;
};

/// One field of each window.
inline Coordinates each(const Windows& windows, Index Window::* field) {
  return {windows[0].*field, windows[1].*field, windows[2].*field, windows[3].*field};
}

}  // namespace treadle
