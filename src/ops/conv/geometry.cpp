#include "ops/conv/geometry.hpp"

#include <numeric>
#include <utility>

namespace treadle {
namespace {

/// The taps of a phase are `period` apart, and their inputs `spacing` apart in the other direction.
struct PhaseSteps {
  PhaseSteps(Index stride, Index dilation)
      : period(stride / std::gcd(stride, dilation)),
        spacing(dilation / std::gcd(stride, dilation)) {}

  Index period;
  Index spacing;
};

}  // namespace

Correlation Correlation::reversed() const {
  Correlation other = *this;
  other.scatters = !scatters;
  other.encoding = Encoding::floats;
  std::swap(other.inputs, other.outputs);
  return other;
}

Windows Correlation::windows(const Box& box, const Coordinates& phase) const {
  Windows result{};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Index step = stride[axis];
    if (!scatters) {
      result[axis] = {.outputs = box.size[axis],
                      .place = 0,
                      .place_step = 1,
                      .taps = kernel[axis],
                      .tap = 0,
                      .tap_step = 1,
                      .first = box.corner[axis] * step - padding[axis],
                      .stride = step,
                      .dilation = dilation[axis]};
      continue;
    }
    // The last tap that reaches this phase reads the earliest input, so it comes first.
    const PhaseSteps steps(step, dilation[axis]);
    const Index position = box.corner[axis] + phase[axis] + padding[axis];
    const Index lowest = larger(0, kernel[axis] - steps.period);
    Index tap = kernel[axis] - 1;
    while (tap >= lowest && (position - tap * dilation[axis]) % step != 0) --tap;
    const bool is_reached = tap >= lowest;
    result[axis] = {.outputs = ceil_div(box.size[axis] - phase[axis], step),
                    .place = phase[axis],
                    .place_step = step,
                    .taps = is_reached ? tap / steps.period + 1 : 0,
                    .tap = tap,
                    .tap_step = -steps.period,
                    .first = is_reached ? (position - tap * dilation[axis]) / step : 0,
                    .stride = 1,
                    .dilation = steps.spacing};
  }
  return result;
}

Windows Correlation::largest_windows(const Coordinates& size) const {
  Windows result = windows({{}, size});
  for (int axis = 0; scatters && axis < pixel_axes; ++axis) {
    result[axis].taps = ceil_div(kernel[axis], PhaseSteps(stride[axis], dilation[axis]).period);
  }
  return result;
}

}  // namespace treadle
