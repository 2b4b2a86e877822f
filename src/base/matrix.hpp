#pragma once

#include <cstddef>

#include "base/types.hpp"

namespace treadle {

/// Two axes of memory of any type. Its sizes travel beside it, and null data means "absent".
/// It does not track constness: that is settled where tensor views become matrices.
struct Matrix {
  std::byte* data = nullptr;
  DataType type = DataType::f32;
  Index row_stride = 0;
  Index column_stride = 1;

  TREADLE_INLINE explicit operator bool() const { return data != nullptr; }

  TREADLE_INLINE Index row_bytes() const { return row_stride * element_bytes(type); }
  TREADLE_INLINE Index column_bytes() const { return column_stride * element_bytes(type); }
  TREADLE_INLINE float* floats() const { return reinterpret_cast<float*>(data); }

  TREADLE_INLINE std::byte* at(Index row, Index column) const {
    return data + row * row_bytes() + column * column_bytes();
  }
  /// The matrix whose corner is that element.
  TREADLE_INLINE Matrix from(Index row, Index column) const {
    return {data == nullptr ? nullptr : at(row, column), type, row_stride, column_stride};
  }
  TREADLE_INLINE Matrix transposed() const { return {data, type, column_stride, row_stride}; }

  /// Whether kernels can take its rows as they are.
  TREADLE_INLINE bool has_f32_rows() const { return type == DataType::f32 && column_stride == 1; }
};

/// One element of a float type, for code that is no kernel.
inline float element_at(const Matrix& matrix, Index row, Index column) {
  const std::byte* element = matrix.at(row, column);
  if (matrix.type == DataType::bf16) return reinterpret_cast<const BFloat16*>(element)->to_float();
  if (matrix.type == DataType::f16) return reinterpret_cast<const Float16*>(element)->to_float();
  return *reinterpret_cast<const float*>(element);
}

TREADLE_INLINE std::byte* as_bytes(const void* data) {
  return static_cast<std::byte*>(const_cast<void*>(data));
}

TREADLE_INLINE Matrix f32_rows(const void* data, Index row_stride) {
  return {as_bytes(data), DataType::f32, row_stride, 1};
}

}  // namespace treadle
