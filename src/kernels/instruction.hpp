// The instructions of an elementwise chain. All compute in f32, as PyTorch defines them.
#pragma once

#include <bit>
#include <cstdint>

#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

enum class Function : std::uint8_t {
  constant,
  // Of one argument.
  copy,
  round_to_bf16,
  round_to_f16,
  activation,
  negate,
  abs,
  sqrt,
  exp,
  log,
  erf,
  // Of two.
  add,
  subtract,
  multiply,
  divide,
  maximum,
  minimum,
  less,                 ///< 1 or 0.
  activation_gradient,  ///< From the gradient of the activation's output, and its input.
  // Of three.
  select,  ///< The second where the first is not 0, and else the third.
};

[[gnu::always_inline]] constexpr int argument_count(Function function) {
  if (function == Function::constant) return 0;
  if (function < Function::add) return 1;
  return function < Function::select ? 2 : 3;
}

constexpr bool has_activation(Function function) {
  return function == Function::activation || function == Function::activation_gradient;
}

/// The function whose results are the nearest values that a float type holds.
constexpr Function rounding_function(DataType type) {
  if (type == DataType::bf16) return Function::round_to_bf16;
  return type == DataType::f16 ? Function::round_to_f16 : Function::copy;
}

struct Instruction {
  Function function = Function::copy;
  /// Each names a register. The chain's inputs come first, then the result of each instruction.
  std::uint8_t arguments[3] = {};
  float constant = 0;
  Activation activation = {};

  /// Constants are compared by their bits, since 0 and -0 give different results.
  bool operator==(const Instruction& other) const {
    return function == other.function &&
           __builtin_memcmp(arguments, other.arguments, sizeof arguments) == 0 &&
           std::bit_cast<std::uint32_t>(constant) == std::bit_cast<std::uint32_t>(other.constant) &&
           activation == other.activation;
  }
};

}  // namespace treadle
