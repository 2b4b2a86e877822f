// The contract of the pooling kernel.
#pragma once

#include <cstddef>

#include "base/matrix.hpp"

namespace treadle {

/// The taps of one window that fall inside the input, along one axis.
struct PoolSpan {
  Index offset;  ///< Of the first, in bytes.
  Index taps;
  float divisor;  ///< This axis's factor in it.
};

/// One line of pooling. The window of pixel x is `slices` by `rows` by `columns[x]`:
///
///   pixel[x, c] = the maximum of the window's input[c], or its sum over the three divisors
///
/// A NaN is the maximum of any window that holds it.
struct PoolLine {
  bool takes_maximum;
  bool continues;  ///< The pixels hold the result of other taps, with divisors of 1.
  Index count;
  Index channels;
  const std::byte* input;
  DataType type;
  PoolSpan slices;
  PoolSpan rows;
  const PoolSpan* columns;
  Index slice_bytes;  ///< From one tap to the next.
  Index row_bytes;
  Index column_bytes;
  float* pixels;
  Index pixel_stride;
};

}  // namespace treadle
