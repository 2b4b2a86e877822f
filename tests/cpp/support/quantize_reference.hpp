// Treadle's own quantisation, one value at a time. The kernels give its very bits on every ISA.
#pragma once

#include "support/tensor.hpp"

namespace treadle::test {

/// The rows of a matrix after their rotation, as scales times integers.
struct RoundedMatrix {
  RoundedMatrix(const Values& values, Index rows, Index depth, bool is_weight);

  Index padded_depth;
  Values integers;
  std::vector<float> scales;
};

/// input * weight^T
Values quantized_product(const Values& input, const Values& weight, Index rows, Index depth,
                         Index columns);

/// The norm of the difference, over that of `expected`.
double relative_distance(const Values& actual, const Values& expected);

}  // namespace treadle::test
