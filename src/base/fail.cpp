#include "base/fail.hpp"

#include <array>
#include <sstream>

#include "base/types.hpp"

namespace treadle {

Error::~Error() = default;

std::string join_parts(std::initializer_list<TextPart> parts) {
  std::string joined;
  for (const TextPart& part : parts) joined += part.text();
  return joined;
}

std::string printable(std::string_view words) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string shown;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const auto byte_at = [&](std::size_t place) {
      return static_cast<unsigned char>(words[place]);
    };
    // In UTF-8, the controls from U+0080 to U+009F are 0xc2 and then their own number.
    const bool is_wide =
        byte_at(at) == 0xc2 && at + 1 < words.size() && (byte_at(at + 1) & 0xe0) == 0x80;
    const unsigned char byte = byte_at(is_wide ? ++at : at);
    if (is_wide || (byte < ' ' && byte != '\n') || byte == 0x7f) {
      shown += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
    } else {
      shown += words[at];
    }
  }
  return shown;
}

void throw_error(std::initializer_list<TextPart> parts) {
  throw Error(printable(join_parts(parts)));
}

std::string text(float number) { return (std::ostringstream() << number).str(); }

std::string text(DataType type) {
  return type <= last_type ? traits_of(type).name : join("number ", static_cast<int>(type));
}

std::string text(Math math) { return traits_of(math).name; }

std::string text(Quantize quantize) {
  if (quantize == Quantize::none) return "none";
  return quantize == Quantize::int8 ? "int8" : "int4";
}

std::string text(Cell cell) {
  constexpr std::array names = {"lstm", "gru", "tanh", "relu"};
  return names.at(static_cast<std::size_t>(cell));
}

std::string text(const Activation& activation) {
  if (activation.kind == Activation::Kind::clamp) {
    return join("clamp(", activation.min, ", ", activation.max, ")");
  }
  constexpr std::array names = {"none", "relu",    "clamp",      "gelu",      "gelu_tanh",  "silu",
                                "tanh", "sigmoid", "leaky_relu", "hardswish", "hardsigmoid"};
  const char* name = names.at(static_cast<std::size_t>(activation.kind));
  return activation.kind == Activation::Kind::leaky_relu ? join(name, "(", activation.slope, ")")
                                                         : name;
}

std::string text(const Dims& dims) {
  std::string list;
  for (const Index value : dims) list += join(list.empty() ? "" : ", ", value);
  return join("[", list, "]");
}

}  // namespace treadle
