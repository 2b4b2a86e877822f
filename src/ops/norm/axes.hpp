// Axes that the tensors of a call share, in the order of the first one's memory.
#pragma once

#include <array>
#include <span>

#include "base/checks.hpp"

namespace treadle {

inline constexpr int most_sharing_tensors = 7;

/// In elements, for each tensor.
using AxisSteps = std::array<Index, most_sharing_tensors>;

struct SharedAxis {
  Index size = 1;
  AxisSteps steps = {};
};

/// It has the first tensor's size. The step is zero where a tensor has size 1, or lacks the axis.
SharedAxis shared_axis(std::span<const Argument> tensors, int axis);

/// Axes whose order does not matter, so they are sorted, and merged where the strides allow.
class SharedAxes {
 public:
  void add(const SharedAxis& axis);
  /// Removes the axis with the shortest step in the first tensor. If there is none, it has size 1.
  SharedAxis take_innermost();

  Index positions() const;
  /// Adds those of a position to `offsets`.
  void advance(AxisSteps& offsets, Index position) const;

 private:
  void remove(int index);

  SharedAxis axes_[Dims::max_rank];
  int count_ = 0;
};

}  // namespace treadle
