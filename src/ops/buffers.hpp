#pragma once

#include "base/fail.hpp"
#include "base/matrix.hpp"
#include "base/memory.hpp"

namespace treadle {

/// The most floats by which `spread_stride` lengthens a row.
inline constexpr Index largest_row_padding = 2 * cache_line_bytes / sizeof(float);

/// Several equal f32 matrices in scratch.
class Buffers {
 public:
  Buffers() = default;
  Buffers(Layout& layout, Index count, Index rows, Index columns)
      : stride_(spread_stride(columns)),
        bytes_(checked_product(rows, stride_, "scratch") * element_bytes(DataType::f32)),
        offset_(layout.add(count * bytes_)) {}

  Matrix in(std::byte* scratch, Index which = 0) const {
    return f32_rows(scratch + offset_ + which * bytes_, stride_);
  }

 private:
  Index stride_ = 0;
  Index bytes_ = 0;
  Index offset_ = 0;
};

}  // namespace treadle
