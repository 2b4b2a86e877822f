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

/// All axes but the last as rows, if one stride can address them.
inline std::optional<Matrix> try_rows(const Argument& tensor) {
  if (!tensor.given) return Matrix{};
  const int last = tensor.shape.rank() - 1;
  Matrix matrix{tensor.data, tensor.type, 0, 1};
  if (tensor.shape[last] == 0 || row_count(tensor.shape) == 0) return matrix;
  matrix.column_stride = stride_or(tensor, last, 1);
  Index rows = 1;
  for (int axis = last - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1) continue;
    if (rows == 1) matrix.row_stride = tensor.strides[axis];
    if (tensor.strides[axis] != rows * matrix.row_stride) return std::nullopt;
    rows *= tensor.shape[axis];
  }
  return matrix;
}

inline Matrix as_rows(const Argument& tensor) {
  if (const std::optional<Matrix> matrix = try_rows(tensor)) return *matrix;
  fail(tensor.name, " has shape ", tensor.shape, " and strides ", tensor.strides,
       ", expected leading axes that one stride can address");
}

}  // namespace treadle
