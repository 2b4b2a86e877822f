// What every pass is made of: a walk that shows each node in turn to a rule, which may change it
// and put new nodes before it. A rule fuses by turning the later node into a copy of the earlier
// one, which is then dead. So whatever the fused node reads has been computed by then.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>

#include "graph/graph.hpp"

namespace treadle::graph {

class Rewriter {
 public:
  /// Afterwards, removes the nodes that no output depends on.
  static void apply(Graph& graph, const std::function<void(Rewriter&, Node&)>& rule);

  /// Null for an input of the graph, and for `absent`.
  const Node* producer(Value value) const;

  template <class Op>
  const Node* made_by(Value value) const {
    const Node* node = producer(value);
    return node != nullptr && node->is<Op>() ? node : nullptr;
  }
  /// The same, if just one node reads the value and it is not an output of the graph.
  template <class Op>
  const Node* single_use_producer(Value value) const {
    const Node* node = made_by<Op>(value);
    return node != nullptr && readers_[index_of(value)] == 1 ? node : nullptr;
  }

  /// The same, if one node reads it and it is an output, as what training saves is.
  template <class Op>
  const Node* saved_single_use_producer(Value value) const {
    const Node* node = made_by<Op>(value);
    const bool is_output = std::ranges::count(graph_.outputs, value) == 1;
    return node != nullptr && is_output && readers_[index_of(value)] == 1 + readers_of_output
               ? node
               : nullptr;
  }
  /// By a node before the current one.
  bool was_read(Value value) const { return value != absent && was_read_[index_of(value)]; }

  /// Its place in `Graph::inputs`, if it is a frozen one.
  std::optional<std::size_t> frozen_input(Value value) const;

  /// A node before the current one, by default with its label.
  Value add(Operation operation, std::vector<Value> inputs, const Tensor& result,
            const std::string& label = {});
  void add(Node node);
  Value add_value(const Tensor& tensor);
  Value reshaped(Value value, const Shape& shape);

  /// Makes `node` do what `earlier` does, and then reshape that if their shapes differ.
  void take_over_reshaped(Node& node, const Node& earlier);

  /// Later nodes read `with` instead.
  void replace(Value value, Value with);

 private:
  /// So that no output counts as used once.
  static constexpr int readers_of_output = 2;

  explicit Rewriter(Graph& graph);

  void record(const Node& node);

  Graph& graph_;
  std::deque<Node> nodes_;
  std::string label_;
  // For each value:
  std::vector<const Node*> producers_;
  std::vector<int> readers_;  ///< As the pass found them.
  std::vector<bool> was_read_;
  std::vector<Value> replacements_;
  std::vector<std::optional<std::size_t>> frozen_;
};

/// The instruction of a chain that has just one, of this function.
const Instruction* lone_instruction(const Node* node, Function function);

/// Makes `node` do what `earlier` does, into its own outputs.
void take_over(Node& node, Node earlier);

}  // namespace treadle::graph
