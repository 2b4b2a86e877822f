// Error messages, and size arithmetic that fails rather than overflows.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "treadle/error.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

inline std::string text(std::string_view words) { return std::string(words); }
std::string text(float number);
std::string text(DataType type);
std::string text(Math math);
std::string text(Cell cell);
std::string text(const Activation& activation);
std::string text(const Dims& dims);
std::string text(std::integral auto number) { return std::to_string(number); }

template <class... Parts>
std::string join(const Parts&... parts) {
  std::string joined;
  ((joined += text(parts)), ...);
  return joined;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(join(parts...));
}

/// No tensor or buffer has more elements, so sizes in bytes and their sums cannot overflow.
inline constexpr Index max_elements = Index{1} << 48;

/// The product of two sizes; an Error that names `what` if that is past `max_elements`.
inline Index checked_product(Index a, Index b, std::string_view what) {
  Index product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > max_elements) {
    fail(what, " is too large: ", a, " x ", b, " elements, expected at most 2^48");
  }
  return product;
}

}  // namespace treadle
