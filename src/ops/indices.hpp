#pragma once

#include "base/checks.hpp"

namespace treadle {

/// The tensor is given, has this shape, and is s32 or s64.
inline void check_indices(const Argument& indices, const Dims& shape) {
  check_tensor(indices, shape, indices.type);
  if (indices.type != DataType::s32 && indices.type != DataType::s64) {
    fail(indices.name, " has type ", indices.type, ", expected s32 or s64");
  }
}

}  // namespace treadle
