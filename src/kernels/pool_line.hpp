// The contract of the pooling kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/matrix.hpp"

namespace treadle {

/// The taps of one window that fall inside the input, along one axis.
struct PoolSpan {
  Index offset;  ///< Of the first, in bytes.
  Index taps;
  float divisor = 1;        ///< This axis's factor in it.
  std::uint32_t place = 0;  ///< This axis's term in the first tap's index, or in the pixel's own.
};

/// From one tap to the next, along one axis.
struct PoolStep {
  Index bytes;
  std::uint32_t places = 0;
};

/// One line of pooling. The window of pixel x is `slices` by `rows` by `columns[x]`:
///
///   pixel[x, c] = the maximum of the window's input[c], or its sum over the three divisors
///
/// A NaN is the maximum of any window that holds it. The index of an empty window is -1.
///
/// In the gradient's kernel, the input is the output's gradient in f32, and a window holds the
/// outputs that read the pixel. For a maximum, it sums those whose index is the pixel's own. For an
/// average it sums all, over the divisors of the slices and the rows.
struct PoolLine {
  static constexpr Index most_taps = 512;  ///< Of one window.

  bool takes_maximum;
  bool continues;  ///< The pixels hold the result of earlier taps, with divisors of 1.
  Index count;
  Index channels;
  const std::byte* input;
  DataType type;
  PoolSpan slices;
  PoolSpan rows;
  const PoolSpan* columns;
  PoolStep slice_step;
  PoolStep row_step;
  PoolStep column_step;
  float* pixels;
  Index pixel_stride;
  /// Forwards they are optional, and written as a row for each pixel. They are s32, or may be s64
  /// unless it continues. In the gradient they are s32, and lie as the input does.
  Matrix indices = {};
};

}  // namespace treadle
