#pragma once

#include <limits>

#include "kernels/contraction.hpp"
#include "treadle/options.hpp"

namespace treadle {

/// They do not apply if the activation is anything but ReLU or a clamp.
inline Bounds bounds_of(const Activation& activation) {
  if (activation.kind == Activation::Kind::relu) {
    return {true, 0, std::numeric_limits<float>::infinity()};
  }
  return {activation.kind == Activation::Kind::clamp, activation.min, activation.max};
}

}  // namespace treadle
