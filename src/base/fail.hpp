// Error messages, and size arithmetic that fails rather than overflows.
#pragma once

#include <concepts>
#include <initializer_list>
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
std::string text(Quantize quantize);
std::string text(Cell cell);
std::string text(const Activation& activation);
std::string text(const Dims& dims);
std::string text(std::integral auto number) { return std::to_string(number); }

/// Refers to anything that `text` takes. Messages are lists of these, so that the code that puts
/// one together is compiled once.
class TextPart {
 public:
  TextPart(const char* words) : TextPart(words, to_text<char>) {}
  template <class Value>
  TextPart(const Value& value) : TextPart(&value, to_text<Value>) {}

  std::string text() const { return to_text_(value_); }

 private:
  TextPart(const void* value, std::string (*convert)(const void*))
      : value_(value), to_text_(convert) {}

  template <class Value>
  static std::string to_text(const void* value) {
    if constexpr (std::same_as<Value, char>) {
      return static_cast<const char*>(value);
    } else {
      return treadle::text(*static_cast<const Value*>(value));
    }
  }

  const void* value_;
  std::string (*to_text_)(const void*);
};

/// With control characters as \xNN, so that a name from a file can neither steer a terminal nor end
/// a message early. Ends of lines stay.
std::string printable(std::string_view words);

std::string join_parts(std::initializer_list<TextPart> parts);
[[noreturn, gnu::cold]] void throw_error(std::initializer_list<TextPart> parts);

template <class... Parts>
[[gnu::always_inline]] inline std::string join(const Parts&... parts) {
  return join_parts({parts...});
}

template <class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(const Parts&... parts) {
  throw_error({parts...});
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
