// What each ScalarFunction computes.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ops/scalar/spec.hpp"

namespace treadle::scalar {

/// Integers add and multiply as unsigned ones, so that they wrap around.
template <class Wide>
using Wrapping = std::conditional_t<std::is_integral_v<Wide>, std::uint64_t, Wide>;

template <class Wide>
Wide add(Wide a, Wide b) {
  return Wide(Wrapping<Wide>(a) + Wrapping<Wide>(b));
}
template <class Wide>
Wide subtract(Wide a, Wide b) {
  return Wide(Wrapping<Wide>(a) - Wrapping<Wide>(b));
}
template <class Wide>
Wide multiply(Wide a, Wide b) {
  return Wide(Wrapping<Wide>(a) * Wrapping<Wide>(b));
}
template <class Wide>
Wide negate(Wide a) {
  return Wide(-Wrapping<Wide>(a));
}

template <class Wide>
bool is_negative(Wide a) {
  if constexpr (std::is_signed_v<Wide>) return a < 0;
  return false;
}

template <class Wide>
Wide maximum(Wide a, Wide b) {
  return a > b || std::isnan(a) ? a : b;
}
template <class Wide>
Wide minimum(Wide a, Wide b) {
  return a < b || std::isnan(a) ? a : b;
}

template <class Wide>
Wide divide(Wide a, Wide b) {
  if constexpr (std::is_integral_v<Wide>) {
    // The hardware traps on these.
    if (b == 0) return 0;
    if (is_negative(b) && b == Wide(-1)) return negate(a);
  }
  return a / b;
}

template <class Wide>
Wide truncated_remainder(Wide a, Wide b) {
  if constexpr (std::is_integral_v<Wide>) {
    return b == 0 ? 0 : subtract(a, multiply(divide(a, b), b));
  } else {
    return std::fmod(a, b);
  }
}

template <class Wide>
Wide remainder(Wide a, Wide b) {
  const Wide rest = truncated_remainder(a, b);
  if (rest == 0) return Wide(std::copysign(0.0, double(b)));
  return is_negative(rest) != is_negative(b) ? add(rest, b) : rest;
}

template <class Wide>
Wide power(Wide base, Wide exponent) {
  if constexpr (std::is_integral_v<Wide>) {
    Wide result = 1;
    auto bits = std::uint64_t(is_negative(exponent) ? negate(exponent) : exponent);
    for (; bits != 0; bits >>= 1, base = multiply(base, base)) {
      if ((bits & 1) != 0) result = multiply(result, base);
    }
    return is_negative(exponent) ? divide(Wide{1}, result) : result;
  } else {
    return std::pow(base, exponent);
  }
}

/// Calls `body` with a function of two values that folds and scatters may use.
template <class Wide, class Body>
void with_combiner(ScalarFunction function, const Body& body) {
  switch (function) {
    case ScalarFunction::add:
      return body([](Wide a, Wide b) { return add(a, b); });
    case ScalarFunction::multiply:
      return body([](Wide a, Wide b) { return multiply(a, b); });
    case ScalarFunction::maximum:
      return body([](Wide a, Wide b) { return maximum(a, b); });
    default:
      return body([](Wide a, Wide b) { return minimum(a, b); });
  }
}

}  // namespace treadle::scalar
