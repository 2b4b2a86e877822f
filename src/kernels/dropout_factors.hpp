// The contract of the kernel that draws dropout's factors.
#pragma once

#include <cstdint>

#include "treadle/tensor.hpp"

namespace treadle {

/// A factor is 0 if a hash of the key and its element's number falls below the threshold, and else
/// the scale. The factors are written as dense rows.
struct DropoutFactors {
  Index rows;
  Index columns;
  Index first;  ///< The number of the element in the corner.
  Index row_step;
  Index column_step;
  std::uint64_t key;
  std::uint32_t threshold;
  float scale;
  float* factors;
};

}  // namespace treadle
