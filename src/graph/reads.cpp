#include "graph/reads.hpp"

#include <algorithm>

namespace treadle::graph {

Reads::Reads(const Graph& graph) : of_value(graph.values.size()) {
  for (std::size_t number = 0; number < graph.nodes.size(); ++number) {
    const Node& node = graph.nodes[number];
    const auto read = [&](Size size) {
      const auto place = static_cast<std::size_t>(size);
      if (graph.sizes.known(size)) return;
      if (place >= of_size.size()) of_size.resize(place + 1);
      of_size[place].push_back(number);
    };
    for (const Value input : node.inputs) {
      if (input != absent) of_value[index_of(input)].push_back(number);
    }
    for (const Value output : node.outputs) {
      if (output != absent) std::ranges::for_each(graph[output].shape, read);
    }
    if (node.is<Slice>()) read(node.as<Slice>().start);
    if (node.is<SizeValues>()) std::ranges::for_each(node.as<SizeValues>().sizes, read);
  }
  for (const Graph::Input& input : graph.inputs) {
    of_input.push_back(is_read(input.value) || std::ranges::count(graph.outputs, input.value) > 0);
  }
}

}  // namespace treadle::graph
