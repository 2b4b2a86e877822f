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

void throw_error(std::initializer_list<TextPart> parts) { throw Error(join_parts(parts)); }

std::string text(float number) { return (std::ostringstream() << number).str(); }

std::string text(DataType type) {
  return type <= last_type ? traits_of(type).name : join("number ", static_cast<int>(type));
}

std::string text(Math math) { return traits_of(math).name; }

std::string text(Quantize quantize) { return quantize == Quantize::none ? "none" : "int8"; }

std::string text(Cell cell) {
  constexpr std::array names = {"lstm", "gru", "tanh", "relu"};
  return names.at(static_cast<std::size_t>(cell));
}

std::string text(const Activation& activation) {
  if (activation.kind == Activation::Kind::clamp) {
    return join("clamp(", activation.min, ", ", activation.max, ")");
  }
  constexpr std::array names = {"none",      "relu", "clamp", "gelu",
                                "gelu_tanh", "silu", "tanh",  "sigmoid"};
  return names.at(static_cast<std::size_t>(activation.kind));
}

std::string text(const Dims& dims) {
  std::string list;
  for (const Index value : dims) list += join(list.empty() ? "" : ", ", value);
  return join("[", list, "]");
}

}  // namespace treadle
