// From checked tensors to matrices. The stride of an axis of size 1 means nothing, and is made 1
// for columns and 0 for rows here, so that no later choice depends on it.
#pragma once

#include <optional>

#include "base/checks.hpp"

namespace treadle {

/// The product of all sizes but the last.
inline Index row_count(const Dims& shape) {
  Index rows = 1;
  for (int axis = 0; axis + 1 < shape.rank(); ++axis) rows *= shape[axis];
  return rows;
}

inline Index stride_or(const Argument& tensor, int axis, Index otherwise) {
  return tensor.shape[axis] > 1 && tensor.has_elements() ? tensor.strides[axis] : otherwise;
}

/// The stride that addresses all axes but the last as rows, if there is one.
inline std::optional<Index> row_stride_of(const Argument& tensor) {
  const int last = tensor.shape.rank() - 1;
  if (!tensor.given || tensor.shape[last] == 0 || row_count(tensor.shape) == 0) return 0;
  Index stride = 0;
  Index rows = 1;
  for (int axis = last - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1) continue;
    if (rows == 1) stride = tensor.strides[axis];
    if (tensor.strides[axis] != rows * stride) return std::nullopt;
    rows *= tensor.shape[axis];
  }
  return stride;
}

inline Matrix as_rows(const Argument& tensor) {
  if (!tensor.given) return {};
  if (const std::optional<Index> row_stride = row_stride_of(tensor)) {
    return {tensor.data, tensor.type, *row_stride, stride_or(tensor, tensor.shape.rank() - 1, 1)};
  }
  fail(tensor.name, " has shape ", tensor.shape, " and strides ", tensor.strides,
       ", expected leading axes that one stride can address");
}

}  // namespace treadle
