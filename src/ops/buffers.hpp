#pragma once

#include "base/fail.hpp"
#include "base/matrix.hpp"
#include "base/memory.hpp"

namespace treadle {

/// Several equal f32 matrices in scratch. Their rows are an odd number of cache lines apart, so
/// that they spread over the cache's sets.
class Buffers {
 public:
  Buffers() = default;
  Buffers(Layout& layout, Index count, Index rows, Index columns)
      : stride_((ceil_div(columns, line_floats) | 1) * line_floats),
        bytes_(checked_product(rows, stride_, "scratch") * element_bytes(DataType::f32)),
        offset_(layout.add(count * bytes_)) {}

  Matrix in(std::byte* scratch, Index which = 0) const {
    return f32_rows(scratch + offset_ + which * bytes_, stride_);
  }

 private:
  static constexpr Index line_floats = cache_line_bytes / sizeof(float);

  Index stride_ = 0;
  Index bytes_ = 0;
  Index offset_ = 0;
};

}  // namespace treadle
