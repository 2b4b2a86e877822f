#include "base/fail.hpp"

#include <array>
#include <sstream>

namespace treadle {

Error::~Error() = default;

std::string text(float number) { return (std::ostringstream() << number).str(); }

std::string text(DataType type) {
  if (type == DataType::f32) return "f32";
  return type == DataType::bf16 ? "bf16" : join("number ", static_cast<int>(type));
}

std::string text(Math math) {
  constexpr std::array names = {"f32", "bf16", "fast"};
  return names.at(static_cast<std::size_t>(math));
}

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
