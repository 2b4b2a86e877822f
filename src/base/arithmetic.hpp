// Integer helpers. They are always inlined, so that kernels can use them without leaving a weak
// symbol that was compiled for one ISA.
#pragma once

#include <cstdint>

#include "treadle/tensor.hpp"

#define TREADLE_INLINE [[gnu::always_inline]] inline

namespace treadle {

inline constexpr Index cache_line_bytes = 64;
inline constexpr Index kib = 1024;

/// Before Ice Lake, Intel's cores take up to 90 cycles to divide in 64 bits, and 26 in 32.
TREADLE_INLINE constexpr Index quotient(Index value, Index divisor) {
  if (!__builtin_constant_p(divisor) && (value | divisor) >> 32 == 0) [[likely]] {
    return static_cast<std::uint32_t>(value) / static_cast<std::uint32_t>(divisor);
  }
  return value / divisor;
}
TREADLE_INLINE constexpr Index ceil_div(Index value, Index divisor) {
  return quotient(value + divisor - 1, divisor);
}
TREADLE_INLINE constexpr Index round_up(Index value, Index unit) {
  return ceil_div(value, unit) * unit;
}
TREADLE_INLINE constexpr Index round_down(Index value, Index unit) {
  return quotient(value, unit) * unit;
}
TREADLE_INLINE constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }
TREADLE_INLINE constexpr Index larger(Index a, Index b) { return a > b ? a : b; }

struct Range {
  Index begin;
  Index end;

  TREADLE_INLINE constexpr Index size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// One of `parts` nearly equal parts of [0, size), which are cut at multiples of `unit`.
constexpr Range even_part(Index size, Index parts, Index part, Index unit = 1) {
  if (parts == 1) return {0, size};
  const Index units = ceil_div(size, unit);
  const Index each = quotient(units, parts);
  const auto cut = [&](Index i) {
    return smaller(size, (each * i + quotient((units - each * parts) * i, parts)) * unit);
  };
  return {cut(part), cut(part + 1)};
}

}  // namespace treadle
