// The operators that move values about, as PyTorch defines them.
#pragma once

#include <cstdint>

#include "treadle/tensor.hpp"

namespace treadle {

struct ConcatSpec {
  int axis = 0;
};

enum class PadMode : std::uint8_t { constant, reflect, replicate };

/// The output's shape tells how much follows each axis. Constant padding may be negative.
struct PadSpec {
  Dims before = {};  ///< For each axis.
  PadMode mode = PadMode::constant;
  float value = 0;
};

enum class ResizeMode : std::uint8_t { nearest, nearest_exact, linear };

/// Of [batch, channels, one or two spatial axes], to the output's shape.
struct ResizeSpec {
  ResizeMode mode = ResizeMode::nearest;
  bool aligns_corners = false;
  double scales[2] = {};  ///< For each spatial axis, PyTorch's `scale_factor`, or 0 if it has none.
};

}  // namespace treadle
