#include "graph/passes/rewriter.hpp"

#include <algorithm>

#include "graph/passes/passes.hpp"

namespace treadle::graph {

Rewriter::Rewriter(Graph& graph)
    : graph_(graph),
      producers_(graph.values.size()),
      readers_(graph.values.size()),
      was_read_(graph.values.size()),
      replacements_(graph.values.size(), absent),
      frozen_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    for (auto input = node.inputs.begin(); input != node.inputs.end(); ++input) {
      const bool is_repeated = std::find(node.inputs.begin(), input, *input) != input;
      if (*input != absent && !is_repeated) ++readers_[index_of(*input)];
    }
  }
  for (const Value output : graph.outputs) readers_[index_of(output)] += readers_of_output;
  for (std::size_t place = 0; place < graph.inputs.size(); ++place) {
    if (graph.inputs[place].frozen) frozen_[index_of(graph.inputs[place].value)] = place;
  }
}

void Rewriter::apply(Graph& graph, const std::function<void(Rewriter&, Node&)>& rule) {
  Rewriter rewriter(graph);
  const auto update = [&](Value& value) {
    while (value != absent && rewriter.replacements_[index_of(value)] != absent)
      value = rewriter.replacements_[index_of(value)];
  };
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, update);
    rewriter.label_ = node.label;
    rewriter.record(node);
    rule(rewriter, node);
    rewriter.add(std::move(node));
  }
  std::ranges::for_each(graph.outputs, update);
  graph.nodes.assign(std::move_iterator(rewriter.nodes_.begin()),
                     std::move_iterator(rewriter.nodes_.end()));
  remove_dead_nodes(graph);
}

void Rewriter::record(const Node& node) {
  for (const Value output : node.outputs) {
    if (output != absent) producers_[index_of(output)] = &node;
  }
}

const Node* Rewriter::producer(Value value) const {
  return value == absent ? nullptr : producers_[index_of(value)];
}

std::optional<std::size_t> Rewriter::frozen_input(Value value) const {
  return value == absent ? std::nullopt : frozen_[index_of(value)];
}

Value Rewriter::add_value(const Tensor& tensor) {
  producers_.push_back(nullptr);
  readers_.push_back(1);
  was_read_.push_back(false);
  replacements_.push_back(absent);
  frozen_.emplace_back();
  return graph_.add_value(tensor);
}

Value Rewriter::add(Operation operation, std::vector<Value> inputs, const Tensor& result,
                    const std::string& label) {
  const Value output = add_value(result);
  add({std::move(operation), std::move(inputs), {output}, label.empty() ? label_ : label});
  return output;
}

void Rewriter::add(Node node) {
  for (const Value input : node.inputs) {
    if (input != absent) was_read_[index_of(input)] = true;
  }
  record(nodes_.emplace_back(std::move(node)));
}

Value Rewriter::reshaped(Value value, const Shape& shape) {
  while (const Node* earlier = made_by<Reshape>(value)) {
    if (graph_[value].shape == shape) break;
    value = earlier->inputs[0];
  }
  return graph_[value].shape == shape ? value
                                      : add(Reshape{}, {value}, {graph_[value].type, shape});
}

void Rewriter::take_over_reshaped(Node& node, const Node& earlier) {
  const Tensor result{graph_[node.output()].type, graph_[earlier.output()].shape};
  if (result == graph_[node.output()]) return take_over(node, earlier);
  node.inputs = {add(earlier.operation, earlier.inputs, result, earlier.label)};
  node.operation = Reshape{};
}

void Rewriter::replace(Value value, Value with) { replacements_[index_of(value)] = with; }

const Instruction* lone_instruction(const Node* node, Function function) {
  if (node == nullptr || !node->is<ChainSpec>()) return nullptr;
  const std::vector<Instruction>& instructions = node->as<ChainSpec>().instructions;
  if (instructions.size() != 1 || std::ssize(node->inputs) != argument_count(function)) {
    return nullptr;
  }
  Instruction bare = instructions[0];
  bare.constant = 0;
  bare.activation = {};
  return bare == one_function(function).instructions[0] ? instructions.data() : nullptr;
}

void take_over(Node& node, Node earlier) {
  earlier.outputs = std::move(node.outputs);
  node = std::move(earlier);
}

}  // namespace treadle::graph
