#include "ops/norm/axes.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/tensor_matrix.hpp"

namespace treadle {
namespace {

bool continues(const SharedAxis& inner, const SharedAxis& outer) {
  return outer.steps.input == inner.steps.input * inner.size &&
         outer.steps.output == inner.steps.output * inner.size;
}

/// A broadcast axis has no order in memory, so it goes last.
bool lies_inside(const SharedAxis& a, const SharedAxis& b) {
  if (a.steps.input == 0 || b.steps.input == 0) return a.steps.input != 0;
  return std::abs(a.steps.input) < std::abs(b.steps.input);
}

}  // namespace

SharedAxis shared_axis(const Argument& input, const Argument& output, int axis) {
  return {input.shape[axis], {stride_or(input, axis, 0), stride_or(output, axis, 0)}};
}

void SharedAxes::add(const SharedAxis& axis) {
  if (axis.size == 1) return;
  for (int index = 0; index < count_; ++index) {
    const SharedAxis other = axes_[index];
    if (continues(axis, other) || continues(other, axis)) {
      remove(index);
      add({axis.size * other.size, continues(axis, other) ? axis.steps : other.steps});
      return;
    }
  }
  int place = count_++;
  for (; place > 0 && lies_inside(axis, axes_[place - 1]); --place) axes_[place] = axes_[place - 1];
  axes_[place] = axis;
}

SharedAxis SharedAxes::take_innermost() {
  if (count_ == 0) return {};
  const SharedAxis axis = axes_[0];
  remove(0);
  return axis;
}

void SharedAxes::remove(int index) {
  std::shift_left(axes_ + index, axes_ + count_, 1);
  --count_;
}

Index SharedAxes::positions() const {
  Index positions = 1;
  for (int index = 0; index < count_; ++index) positions *= axes_[index].size;
  return positions;
}

AxisSteps SharedAxes::offsets(Index position) const {
  AxisSteps offsets;
  for (int index = 0; index < count_; ++index) {
    const SharedAxis& axis = axes_[index];
    offsets.input += position % axis.size * axis.steps.input;
    offsets.output += position % axis.size * axis.steps.output;
    position /= axis.size;
  }
  return offsets;
}

}  // namespace treadle
