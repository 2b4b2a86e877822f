#pragma once

#include "kernels/kernels.hpp"

namespace treadle {

/// Converts between any types and strides. An absent source is zeros; an absent target is skipped.
inline void copy_block(const KernelTable& kernels, Index rows, Index columns, const Matrix& source,
                       const Matrix& target) {
  if (!target || rows == 0 || columns == 0) return;
  if (source) {
    kernels.convert({rows, columns, source, target});
    return;
  }
  // A row of real zeros, so that they are read as vectors.
  static constexpr float zero_row[256] = {};
  constexpr Index width = sizeof zero_row / sizeof(float);
  for (Index column = 0; column < columns; column += width) {
    kernels.convert(
        {rows, smaller(width, columns - column), f32_rows(zero_row, 0), target.from(0, column)});
  }
}

}  // namespace treadle
