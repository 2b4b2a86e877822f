// A model's forward pass as plain data: nodes in an order in which they can run, and values that
// are each written once. A value has a type and a shape but no layout, which is the plan's choice.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/operations.hpp"
#include "graph/recipe.hpp"

namespace treadle::graph {

enum class Value : std::int32_t {};
inline constexpr Value absent{-1};

/// Its place in `Graph::values`.
constexpr std::size_t index_of(Value value) { return static_cast<std::size_t>(value); }

struct Tensor {
  DataType type = DataType::f32;
  Shape shape;

  bool operator==(const Tensor&) const = default;
};

struct Node {
  Value input(std::size_t index) const { return index < inputs.size() ? inputs[index] : absent; }
  Value output() const { return outputs.front(); }
  void set_input(std::size_t index, Value value) {
    if (index >= inputs.size()) inputs.resize(index + 1, absent);
    inputs[index] = value;
  }

  template <class Op>
  bool is() const {
    return std::holds_alternative<Op>(operation);
  }
  template <class Op>
  const Op& as() const {
    return std::get<Op>(operation);
  }
  template <class Op>
  Op& as() {
    return std::get<Op>(operation);
  }

  Operation operation;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::string label;  ///< Where it came from, for errors and profiles.
};

struct Graph {
  struct Input {
    Value value;
    bool frozen;  ///< It may be packed, in which case a run does not read it.
  };

  Value add_value(const Tensor& tensor);
  Value add_input(const Tensor& tensor, bool frozen = false);
  /// Appends a node, and returns its output. Throws Error if an input is missing or unknown.
  Value add(Operation operation, std::vector<Value> operands, const Tensor& result,
            std::string label = {});
  /// The same for a node whose outputs were made by `add_value`.
  void add(Node node);

  const Tensor& operator[](Value value) const { return values[index_of(value)]; }

  Sizes sizes;
  std::vector<Tensor> values;
  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<Value> outputs;
  std::vector<Recipe> recipes;
};

/// Throws Error unless it has each of that many axes once.
void check_permutation(const Permute& permute, std::size_t rank);

/// One function of a node's inputs, in their order.
ChainSpec one_function(Function function);
ChainSpec one_activation(const Activation& activation);
/// It has no input, and fills any shape.
ChainSpec one_constant(float value);

}  // namespace treadle::graph
