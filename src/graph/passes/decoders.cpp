// The passes for decoders: rotary embedding, grouped heads, gated products and residual streams.
#include <ranges>

#include "graph/passes/matcher.hpp"
#include "graph/passes/passes.hpp"

namespace treadle::graph {
namespace {

/// x, if `value` is its second half negated and then its first half, along the last of four axes.
Value inside_swapped_halves(const Graph& graph, const Rewriter& rewriter, Value value) {
  constexpr int last_axis = 3;
  const Node* concat = rewriter.made_by<ConcatSpec>(value);
  if (concat == nullptr || concat->inputs.size() != 2 || graph[value].shape.size() != 4 ||
      concat->as<ConcatSpec>().axis != last_axis) {
    return absent;
  }
  const Index size = graph.sizes.known(graph[value].shape.back()).value_or(1);
  const auto whole_of = [&](Value half, Index start) {
    const Node* node = rewriter.made_by<Slice>(half);
    if (node == nullptr) return absent;
    const auto& slice = node->as<Slice>();
    const bool is_half = slice.axis == last_axis && slice.step == 1 &&
                         graph.sizes.known(slice.start) == start &&
                         graph.sizes.known(graph[half].shape.back()) == size / 2;
    return is_half ? node->inputs[0] : absent;
  };
  const Value x = whole_of(concat->inputs[1], 0);
  const Value second = Matcher(rewriter).arguments(concat->inputs[0], Function::negate).left;
  const bool matches = size % 2 == 0 && x != absent && whole_of(second, size / 2) == x;
  return matches && graph[x] == graph[value] ? x : absent;
}

/// The heads with an axis of size 1 after them, if `value` has each of those several times in a
/// row.
Value inside_repeated_heads(const Graph& graph, const Rewriter& rewriter, Value value) {
  const Node* reshape = rewriter.made_by<Reshape>(value);
  const Node* expand = rewriter.made_by<Expand>(reshape != nullptr ? reshape->inputs[0] : absent);
  if (expand == nullptr) return absent;
  const Shape& heads = graph[value].shape;
  const Shape& repeated = graph[expand->output()].shape;
  Shape once = graph[expand->inputs[0]].shape;
  if (heads.size() != 4 || once.size() != 5 || graph.sizes.known(once[2]) != 1) return absent;
  once[2] = repeated[2];
  const bool matches = once == repeated && repeated[0] == heads[0] && repeated[3] == heads[2] &&
                       repeated[4] == heads[3];
  return matches ? expand->inputs[0] : absent;
}

}  // namespace

void recognise_rotary(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (lone_instruction(&node, Function::add) == nullptr) return;
    const Matcher m(rewriter);
    for (const std::size_t side : {1, 0}) {
      auto [swapped, sines] = m.arguments(node.inputs[side], Function::multiply);
      if (rewriter.made_by<ConcatSpec>(swapped) == nullptr) std::swap(swapped, sines);
      const Value x = inside_swapped_halves(graph, rewriter, swapped);
      const Value cosines = m.beside(node.inputs[1 - side], Function::multiply, x);
      if (x == absent || cosines == absent || graph[x].shape != graph[node.output()].shape)
        continue;
      node.operation = RotarySpec{};
      node.inputs = {x, cosines, sines};
      return;
    }
  });
}

void fuse_gates(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (lone_instruction(&node, Function::multiply) == nullptr) return;
    const auto layer_of = [&](Value factor) -> const Node* {
      const Node* reshape = rewriter.single_use_producer<Reshape>(factor);
      const Node* layer =
          rewriter.single_use_producer<LinearOp>(reshape ? reshape->inputs[0] : factor);
      const bool fits = layer != nullptr && graph[factor] == graph[node.output()];
      return fits && layer->as<LinearOp>().packed ? layer : nullptr;
    };
    const Node* gate = layer_of(node.inputs[0]);
    const Node* up = layer_of(node.inputs[1]);
    if (gate == nullptr || up == nullptr || gate == up || gate->inputs[0] != up->inputs[0]) return;
    if (gate->as<LinearOp>().activation == Activation{}) std::swap(gate, up);
    const GatedLinears gated{gate->as<LinearOp>(), up->as<LinearOp>()};
    // Only then are both cut into the same panels.
    if (graph.recipes[gated.gate.packed.value()].key() !=
        graph.recipes[gated.up.packed.value()].key())
      return;
    std::vector<Value> inputs;
    for (const Node* layer : {gate, up}) {
      for (std::size_t place = 0; place < slot::count; ++place)
        inputs.push_back(layer->input(place));
    }
    const Tensor result = graph[gate->output()];
    node.inputs = {rewriter.add(gated, inputs, result, gate->label)};
    node.operation = Reshape{};
  });
}

void widen_residual_streams(Graph& graph) {
  std::vector<bool> needs_its_type(graph.values.size());
  for (const Value output : graph.outputs) needs_its_type[index_of(output)] = true;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    for (std::size_t place = 0; place < node.inputs.size(); ++place) {
      const bool takes_f32 = (node.is<NormSpec>() && place == 0) ||
                             (node.is<LinearOp>() && place == slot::residual) ||
                             (node.is<Reshape>() && !needs_its_type[index_of(node.output())]);
      if (!takes_f32 && node.inputs[place] != absent)
        needs_its_type[index_of(node.inputs[place])] = true;
    }
  }
  for (const Node& node : graph.nodes) {
    if (node.is<Reshape>()) {
      graph.values[index_of(node.output())].type = graph[node.inputs[0]].type;
    } else if (node.is<LinearOp>() && node.input(slot::residual) != absent &&
               graph[node.output()].type == DataType::bf16 &&
               !needs_its_type[index_of(node.output())]) {
      graph.values[index_of(node.output())].type = DataType::f32;
    }
  }
}

void share_key_heads(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (!node.is<AttentionSpec>()) return;
    const Value key = inside_repeated_heads(graph, rewriter, node.inputs[1]);
    const Value value = inside_repeated_heads(graph, rewriter, node.inputs[2]);
    if (key == absent || value == absent || graph[key].shape[1] != graph[value].shape[1]) return;
    for (const auto& [place, heads] : {std::pair(1, key), std::pair(2, value)}) {
      Shape shape = graph[heads].shape;
      shape.erase(shape.begin() + 2);
      node.inputs[place] = rewriter.reshaped(heads, shape);
    }
  });
}

}  // namespace treadle::graph
