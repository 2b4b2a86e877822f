#include "model/pasts.hpp"

#include <algorithm>

#include "graph/definition.hpp"
#include "graph/reads.hpp"

namespace treadle {
namespace {

/// Whether it is the keys or the values of attention, which may be spelled out.
bool is_attended_to(const graph::Graph& graph, const graph::Reads& reads, graph::Value value,
                    int depth = 8) {
  return depth > 0 && std::ranges::any_of(reads.of_value[index_of(value)], [&](std::size_t number) {
           const graph::Node& node = graph.nodes[number];
           if (node.is<AttentionSpec>() || node.is<MatmulSpec>()) return node.inputs[0] != value;
           const bool passes_on = definition_of(node).view != nullptr || node.is<ChainSpec>();
           return passes_on && is_attended_to(graph, reads, node.output(), depth - 1);
         });
}

}  // namespace

std::vector<std::optional<std::size_t>> find_pasts(const graph::Graph& graph) {
  std::vector<std::optional<std::size_t>> pasts(graph.outputs.size());
  const graph::Reads reads(graph);
  for (const graph::Node& node : graph.nodes) {
    // Along the positions of [batch, heads, positions, size].
    if (!node.is<ConcatSpec>() || node.as<ConcatSpec>().axis != 2) continue;
    const auto output = std::ranges::find(graph.outputs, node.output());
    const auto input = std::ranges::find(graph.inputs, node.inputs[0], &graph::Graph::Input::value);
    if (output != graph.outputs.end() && input != graph.inputs.end() &&
        graph[*output].shape.size() == 4 && is_attended_to(graph, reads, *output)) {
      pasts[output - graph.outputs.begin()] = input - graph.inputs.begin();
    }
  }
  return pasts;
}

}  // namespace treadle
