// Axes that an input and an output share, in the order of the input's memory.
#pragma once

#include "base/checks.hpp"

namespace treadle {

/// In elements.
struct AxisSteps {
  Index input = 0;
  Index output = 0;
};

struct SharedAxis {
  Index size = 1;
  AxisSteps steps = {};
};

/// The steps are zero where a tensor has size 1.
SharedAxis shared_axis(const Argument& input, const Argument& output, int axis);

/// Axes whose order does not matter, so they are sorted, and merged where the strides allow.
class SharedAxes {
 public:
  void add(const SharedAxis& axis);
  /// Removes the axis with the shortest step in the input. If there is none, it has size 1.
  SharedAxis take_innermost();

  Index positions() const;
  AxisSteps offsets(Index position) const;

 private:
  void remove(int index);

  SharedAxis axes_[Dims::max_rank];
  int count_ = 0;
};

/// The matrix whose corner is that many elements further on.
inline Matrix shifted(Matrix matrix, Index elements) {
  matrix.data += elements * element_bytes(matrix.type);
  return matrix;
}

}  // namespace treadle
