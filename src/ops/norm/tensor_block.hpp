// The same rows and columns of each of a call's tensors, which go by their places in its list.
// Kernels take contiguous rows of f32, so any other matrix passes through a spare one in scratch.
#pragma once

#include "base/matrix.hpp"
#include "ops/norm/axes.hpp"

namespace treadle {

/// What a call needs spare matrices for.
struct Staging {
  int tensors;  ///< So many, from the first on, go to kernels as matrices.
  int buffers;
  bool is_forced = false;          ///< It needs them whatever the types and strides.
  bool takes_rows_across = false;  ///< Its kernels can give each row a lane of its own.
};

struct TensorBlock {
  TensorBlock() = default;
  TensorBlock(std::span<const Argument> tensors, const SharedAxis& row_axis,
              const SharedAxis& column_axis);

  TensorBlock part(const AxisSteps& offsets, Range row_range, Range column_range) const;

  bool needs_buffers(const Staging& staging) const;
  /// Whether a matrix is copied down its columns, so that a block had better have many rows.
  bool transposes(const Staging& staging) const;

  const Matrix& operator[](int tensor) const { return matrices[tensor]; }
  /// The tensor's matrix if kernels can take it or it is absent, and else its copy in `spare`.
  Matrix read(int tensor, const Matrix& spare) const {
    return matrices[tensor].has_f32_rows() ? matrices[tensor] : copy(tensor, spare);
  }
  /// Returns `spare`.
  Matrix copy(int tensor, const Matrix& spare) const;
  /// Where a kernel should put the tensor's values, for `write`.
  Matrix place_for(int tensor, const Matrix& spare) const {
    return matrices[tensor] && matrices[tensor].has_f32_rows() ? matrices[tensor] : spare;
  }
  /// Does nothing if the values are in place, or the tensor is absent.
  void write(int tensor, const Matrix& values) const;

  Index rows = 0;
  Index columns = 0;
  std::array<Matrix, most_sharing_tensors> matrices = {};
};

}  // namespace treadle
