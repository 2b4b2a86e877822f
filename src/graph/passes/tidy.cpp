// The passes that only take things away.
#include <algorithm>
#include <map>
#include <ranges>

#include "graph/definition.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace treadle::graph {
namespace {

bool changes_nothing(const Graph& graph, const Node& node) {
  if (node.inputs.size() != 1 || graph[node.inputs[0]] != graph[node.output()]) return false;
  if (node.is<Permute>()) return std::ranges::is_sorted(node.as<Permute>().axes);
  if (node.is<Slice>()) {
    return graph.sizes.known(node.as<Slice>().start) == 0 && node.as<Slice>().step == 1;
  }
  return definition_of(node).view != nullptr ||
         lone_instruction(&node, Function::copy) != nullptr ||
         lone_instruction(&node, rounding_function(graph[node.output()].type)) != nullptr;
}

template <class... Ops>
bool are_equal(const Node& a, const Node& b) {
  return ((a.is<Ops>() && b.is<Ops>() && a.as<Ops>() == b.as<Ops>()) || ...);
}

}  // namespace

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  const auto is_needed = [&](Value value) { return value != absent && needed[index_of(value)]; };
  const auto need = [&](Value value) {
    if (value != absent) needed[index_of(value)] = true;
  };
  std::ranges::for_each(graph.outputs, need);
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::any_of(node.outputs, is_needed)) std::ranges::for_each(node.inputs, need);
  }
  std::erase_if(graph.nodes,
                [&](const Node& node) { return std::ranges::none_of(node.outputs, is_needed); });
}

void simplify_views(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    const Node* earlier = rewriter.producer(node.input(0));
    if (earlier != nullptr && node.is<Reshape>() && earlier->is<Reshape>()) {
      node.inputs = earlier->inputs;
    } else if (earlier != nullptr && node.is<Permute>() && earlier->is<Permute>()) {
      for (int& axis : node.as<Permute>().axes) axis = earlier->as<Permute>().axes[axis];
      node.inputs = earlier->inputs;
    }
    if (changes_nothing(graph, node)) rewriter.replace(node.output(), node.inputs[0]);
  });
}

void merge_equal_nodes(Graph& graph) {
  std::map<std::vector<Value>, std::vector<Value>> results_by_inputs;
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    // There are too many constants to compare each with all, and chains absorb them anyway.
    if (node.inputs.empty() && node.is<ChainSpec>() && results_by_inputs[{}].size() > 64) return;
    std::vector<Value>& results = results_by_inputs[node.inputs];
    const auto equal = std::ranges::find_if(results, [&](Value result) {
      return graph[result] == graph[node.output()] &&
             are_equal<Reshape, Permute, Slice, Expand, ChainSpec, ScalarSpec, GatherSpec,
                       SizeValues, IotaSpec>(*rewriter.producer(result), node);
    });
    if (equal == results.end()) {
      results.push_back(node.output());
    } else {
      rewriter.replace(node.output(), *equal);
    }
  });
}

void remove_unused_values(Graph& graph) {
  std::vector<Tensor> kept;
  std::vector<Value> numbers(graph.values.size(), absent);
  const auto renumber = [&](Value& value) {
    if (value == absent) return;
    Value& number = numbers[index_of(value)];
    if (number == absent) {
      number = static_cast<Value>(kept.size());
      kept.push_back(graph[value]);
    }
    value = number;
  };
  for (Graph::Input& input : graph.inputs) renumber(input.value);
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
  }
  std::ranges::for_each(graph.outputs, renumber);
  graph.values = std::move(kept);
}

}  // namespace treadle::graph
