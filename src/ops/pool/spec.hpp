#pragma once

#include <cstdint>

#include "treadle/tensor.hpp"

namespace treadle {

enum class PoolKind : std::uint8_t { max, average };

struct PoolSpec {
  PoolKind kind = PoolKind::max;
  Dims kernel = {};    ///< Each list below has as many sizes, or none.
  Dims stride = {};    ///< By default, `kernel`.
  Dims dilation = {};  ///< Of the maximum alone.
  Dims padding = {};   ///< At both ends, and at most half of the kernel.
  bool ceil_mode = false;
  bool counts_padding = true;  ///< In the divisor of an average.
};

}  // namespace treadle
