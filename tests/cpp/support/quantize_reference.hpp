// Treadle's own quantisation, one value at a time. The kernels give its very bits on every ISA.
#pragma once

#include "support/tensor.hpp"
#include "treadle/options.hpp"

namespace treadle::test {

/// The rows of a matrix after their rotation, as scales times integers.
struct RoundedMatrix {
  enum class Kind : std::uint8_t { rows_of_a, int8_weight, int4_weight };

  RoundedMatrix(const Values& values, Index rows, Index depth, Kind kind);

  Index padded_depth;
  Values integers;
  std::vector<float> scales;
};

/// input * weight^T
Values quantized_product(const Values& input, const Values& weight, Index rows, Index depth,
                         Index columns, Quantize quantize = Quantize::int8);

/// The norm of the difference, over that of `expected`.
double relative_distance(const Values& actual, const Values& expected);

}  // namespace treadle::test
