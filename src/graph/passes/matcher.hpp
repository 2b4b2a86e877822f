#pragma once

#include <cmath>

#include "graph/passes/rewriter.hpp"

namespace treadle::graph {

/// Takes an expression apart from the top. Each step gives `absent` if the value is something else,
/// and passes `absent` on.
class Matcher {
 public:
  struct Pair {
    Value left = absent;
    Value right = absent;
  };

  explicit Matcher(const Rewriter& rewriter) : rewriter_(rewriter) {}

  Pair arguments(Value value, Function function) const {
    const Node* node = rewriter_.producer(value);
    return lone_instruction(node, function) != nullptr ? Pair{node->input(0), node->input(1)}
                                                       : Pair{};
  }

  std::optional<float> constant(Value value) const {
    const Instruction* instruction =
        lone_instruction(rewriter_.producer(value), Function::constant);
    return instruction != nullptr ? std::optional(instruction->constant) : std::nullopt;
  }

  /// The other argument of a sum or a product with about that constant.
  Value beside_constant(Value value, Function function, float wanted) const {
    const auto is_wanted = [&](Value argument) {
      return std::abs(constant(argument).value_or(0) - wanted) <= 1e-6F * wanted;
    };
    const auto [left, right] = arguments(value, function);
    if (is_wanted(left)) return right;
    return is_wanted(right) ? left : absent;
  }

  /// The other argument of a sum or a product with `known`.
  Value beside(Value value, Function function, Value known) const {
    const auto [left, right] = arguments(value, function);
    if (left == known) return right;
    return right == known ? left : absent;
  }

  Value inside(Value value, const Activation& activation) const {
    const Node* node = rewriter_.producer(value);
    const Instruction* instruction = lone_instruction(node, Function::activation);
    const bool matches = instruction != nullptr && instruction->activation == activation;
    return matches ? node->inputs[0] : absent;
  }

 private:
  const Rewriter& rewriter_;
};

}  // namespace treadle::graph
