#include "graph/strides.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/checks.hpp"

namespace treadle::graph {

Dims strides_like(const Dims& shape, const TensorView& reference) {
  // An axis of size 1, or a broadcast one, stays just inside the one before it.
  Dims keys = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool is_ordered = reference.shape[axis] > 1 && reference.strides[axis] != 0;
    keys[axis] = is_ordered ? std::abs(reference.strides[axis])
                 : axis > 0 ? keys[axis - 1]
                            : max_elements;
  }
  Dims strides = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    strides[axis] = 1;
    for (int other = 0; other < shape.rank(); ++other) {
      const bool is_inside =
          keys[other] < keys[axis] || (keys[other] == keys[axis] && other > axis);
      if (is_inside) strides[axis] *= larger(1, shape[other]);
    }
  }
  return strides;
}

Dims channels_last_strides(const Dims& shape) {
  if (shape.rank() < 3) return dense_strides(shape);
  Dims strides = shape;
  strides[1] = 1;
  Index step = larger(1, shape[1]);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (axis == 1) continue;
    strides[axis] = step;
    step *= larger(1, shape[axis]);
  }
  return strides;
}

std::optional<Dims> reshaped_strides(const TensorView& view, const Dims& shape) {
  if (std::ranges::find(shape, 0) != shape.end()) return dense_strides(shape);
  // From the innermost axis, each new one takes its elements from a run of evenly spaced ones.
  Dims strides = shape;
  int source = view.shape.rank() - 1;
  Index run = 1;
  Index step = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    for (; run % shape[axis] != 0; --source) {
      if (view.shape[source] == 1) continue;
      if (run == 1) step = view.strides[source];
      if (view.strides[source] != step * run) return std::nullopt;
      run *= view.shape[source];
    }
    strides[axis] = step;
    step *= shape[axis];
    run /= shape[axis];
  }
  return strides;
}

Dims broadcast_strides(const TensorView& view, const Dims& shape) {
  if (!broadcasts_to(view.shape, shape)) {
    fail("input has shape ", view.shape, ", expected one that broadcasts to ", shape);
  }
  const int added = shape.rank() - view.shape.rank();
  Dims strides = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    strides[axis] = axis < added || view.shape[axis - added] == 1 ? 0 : view.strides[axis - added];
  }
  return strides;
}

bool are_equivalent(const Dims& shape, const Dims& strides, const Dims& others) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != others[axis]) return false;
  }
  return true;
}

}  // namespace treadle::graph
