#include "onnx/order.hpp"

#include <unordered_map>
#include <unordered_set>

#include "base/fail.hpp"

namespace treadle::onnx {
namespace {

using Names = std::vector<std::string_view>;

/// With what its graphs read from around them.
Names reads_of(const proto::Node& node) {
  Names names = node.inputs;
  for (const proto::Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    const proto::Graph& inner = *attribute.graph;
    std::unordered_set<std::string_view> own;
    Names reads;
    for (const proto::ValueInfo& input : inner.inputs) own.insert(input.name);
    for (const proto::Tensor& tensor : inner.initializers) own.insert(tensor.name);
    for (const proto::ValueInfo& output : inner.outputs) reads.push_back(output.name);
    for (const proto::Node& each : inner.nodes) {
      own.insert(each.outputs.begin(), each.outputs.end());
      for (const std::string_view name : reads_of(each)) reads.push_back(name);
    }
    for (const std::string_view name : reads) {
      if (own.insert(name).second) names.push_back(name);
    }
  }
  return names;
}

}  // namespace

std::vector<const proto::Node*> topological_order(const proto::Graph& graph) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t place = 0; place < graph.nodes.size(); ++place) {
    for (const std::string_view name : graph.nodes[place].outputs) {
      if (!name.empty() && !producers.emplace(name, place).second)
        fail("it is damaged: two nodes make \"", name, "\"");
    }
  }
  enum class State : std::uint8_t { unseen, waiting, done };
  std::vector<State> states(graph.nodes.size(), State::unseen);
  std::vector<const proto::Node*> order;
  std::vector<std::pair<std::size_t, Names>> waiting;  // Each with what it still needs.
  const auto visit = [&](std::size_t place) {
    if (states[place] != State::unseen) return;
    states[place] = State::waiting;
    waiting.emplace_back(place, reads_of(graph.nodes[place]));
  };
  for (std::size_t first = 0; first < graph.nodes.size(); ++first) {
    for (visit(first); !waiting.empty();) {
      auto& [place, needed] = waiting.back();
      if (needed.empty()) {
        states[place] = State::done;
        order.push_back(&graph.nodes[place]);
        waiting.pop_back();
        continue;
      }
      const auto producer = producers.find(needed.back());
      needed.pop_back();
      if (producer == producers.end()) continue;
      if (states[producer->second] == State::waiting)
        fail("its graph is cyclic: \"", producer->first, "\" depends on itself");
      visit(producer->second);
    }
  }
  return order;
}

}  // namespace treadle::onnx
