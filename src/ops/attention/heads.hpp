#pragma once

#include "base/checks.hpp"
#include "base/tensor_matrix.hpp"

namespace treadle {

/// A tensor of [batch, heads, positions, size], as matrices.
struct Heads {
  Heads() = default;
  /// It lacks leading axes, or has size 1 along them, where it is broadcast.
  explicit Heads(const Argument& tensor) {
    const auto stride = [&](int axis) {
      const int own_axis = axis - 4 + tensor.shape.rank();
      return own_axis < 0 ? 0 : stride_or(tensor, own_axis, 0);
    };
    first = {tensor.data, tensor.type, stride(2), stride(3)};
    batch_stride = stride(0);
    head_stride = stride(1);
  }

  /// With a row for each position.
  Matrix at(Index batch, Index head) const {
    Matrix matrix = first;
    matrix.data += (batch * batch_stride + head * head_stride) * element_bytes(first.type);
    return matrix;
  }

  /// With a row for each head.
  Matrix at_position(Index batch, Index position) const {
    return {at(batch, 0).at(position, 0), first.type, head_stride, first.column_stride};
  }

  Matrix first;
  Index batch_stride = 0;
  Index head_stride = 0;
};

}  // namespace treadle
