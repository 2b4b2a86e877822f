#include "ops/norm/axes.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/tensor_matrix.hpp"

namespace treadle {
namespace {

bool continues(const SharedAxis& inner, const SharedAxis& outer) {
  for (int i = 0; i < most_sharing_tensors; ++i) {
    if (outer.steps[i] != inner.steps[i] * inner.size) return false;
  }
  return true;
}

/// A broadcast axis has no order in memory, so it goes last.
bool lies_inside(const SharedAxis& a, const SharedAxis& b) {
  if (a.steps[0] == 0 || b.steps[0] == 0) return a.steps[0] != 0;
  return std::abs(a.steps[0]) < std::abs(b.steps[0]);
}

}  // namespace

SharedAxis shared_axis(std::span<const Argument> tensors, int axis) {
  SharedAxis shared{tensors[0].shape[axis]};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (axis < tensors[i].shape.rank()) shared.steps[i] = stride_or(tensors[i], axis, 0);
  }
  return shared;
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

void SharedAxes::advance(AxisSteps& offsets, Index position) const {
  for (int index = 0; index < count_; ++index) {
    const SharedAxis& axis = axes_[index];
    const Index rest = quotient(position, axis.size);
    for (int i = 0; i < most_sharing_tensors; ++i) {
      offsets[i] += (position - rest * axis.size) * axis.steps[i];
    }
    position = rest;
  }
}

}  // namespace treadle
