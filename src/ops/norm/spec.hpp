// The operators that sum along axes. All compute in f32, as PyTorch defines them.
#pragma once

#include <cstdint>

#include "treadle/tensor.hpp"

namespace treadle {

/// Layer norm or RMS norm, over the last axis. Weight and bias are optional, and have that one
/// axis.
struct NormSpec {
  bool centres = true;  ///< False for RMS norm.
  float epsilon = 0;
};

/// On [batch, channels, up to three more axes]. Weight and bias are optional, and are [channels].
struct GroupNormSpec {
  Index groups = 1;
  float epsilon = 0;
};

/// Over the last axis.
struct SoftmaxSpec {
  bool logarithm = false;
  bool zeroes_masked_rows = false;  ///< A row of -inf alone gives zeros, rather than NaN.
};

/// Over each axis that has size 1 in the output, which has the rank of the input.
struct ReductionSpec {
  bool averages = true;  ///< False for the sum.
};

}  // namespace treadle
