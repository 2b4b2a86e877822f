#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

/// A tensor of f32 or of s64. `_Argument` in bench/operators/native_loops.py mirrors it.
struct Argument {
  const char* name;
  void* data;
  bool is_integer;
  std::int64_t rank;
  std::int64_t sizes[8];
  std::int64_t steps[8];

  std::vector<std::int64_t> shape() const { return {sizes, sizes + rank}; }
  std::vector<std::int64_t> strides() const { return {steps, steps + rank}; }
};

/// One pass of an operator, whose tensors and settings all go by name.
struct OperatorCall {
  const char* kind_text;
  const Argument* arguments;
  std::int64_t count;

  std::string_view kind() const { return kind_text; }

  const Argument* find(std::string_view name) const {
    for (const Argument& each : std::span(arguments, count)) {
      if (each.name == name) return &each;
    }
    return nullptr;
  }

  const Argument& operator[](std::string_view name) const {
    if (const Argument* found = find(name)) return *found;
    throw std::invalid_argument("the call lacks " + std::string(name));
  }

  float real(std::string_view name) const { return *static_cast<float*>((*this)[name].data); }

  std::vector<std::int64_t> integers(std::string_view name) const {
    const Argument& list = (*this)[name];
    const auto* first = static_cast<std::int64_t*>(list.data);
    return {first, first + list.sizes[0]};
  }

  std::int64_t integer(std::string_view name) const { return integers(name).at(0); }
  bool flag(std::string_view name) const { return integer(name) != 0; }

  /// The forward pass then runs once, in the set-up.
  bool is_backward() const { return find("output_gradient") != nullptr; }
};

}  // namespace bench
