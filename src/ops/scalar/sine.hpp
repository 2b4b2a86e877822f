// Sines and cosines for results of at most 32 bits, in loops that the compiler vectorises.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "treadle/tensor.hpp"

namespace treadle {

/// In place, with a relative error under 1e-9. False, with nothing written, if an angle is too
/// large for that or is not finite.
inline bool try_short_sines(bool are_cosines, Index count, double* angles) {
  // The head has 32 bits, so its products with up to 2^20 halves are exact.
  constexpr double pi_head = 0x1.921fb544p1;
  constexpr double pi_tail = 0x1.0b4611a626331p-33;
  constexpr double largest_angle = 0x1p20;
  // Of Taylor's series of sin(r) / r in r * r, from the highest.
  constexpr std::array terms = {1 / 6227020800.0, -1 / 39916800.0, 1 / 362880.0, -1 / 5040.0,
                                1 / 120.0,        -1 / 6.0,        1.0};
  for (Index i = 0; i < count; ++i) {
    if (!std::isless(std::abs(angles[i]), largest_angle)) return false;
  }
  const double phase = are_cosines ? 0.5 : 0;
  for (Index i = 0; i < count; ++i) {
    // A cast rounds the same way in every rounding mode. The offset is even, and keeps it positive.
    const auto nearest =
        static_cast<std::int32_t>(angles[i] * std::numbers::inv_pi + (largest_angle + 0.5 + phase));
    const double half_turns = nearest - (largest_angle + phase);
    const double rest = angles[i] - half_turns * pi_head - half_turns * pi_tail;
    double sum = terms[0];
    for (std::size_t term = 1; term < terms.size(); ++term) sum = sum * (rest * rest) + terms[term];
    angles[i] = sum * rest * (1 - 2 * (nearest & 1));
  }
  return true;
}

}  // namespace treadle
