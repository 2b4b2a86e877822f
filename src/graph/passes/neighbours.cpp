// The passes that give a product or a convolution the work of the nodes around it.
#include <algorithm>
#include <map>

#include "base/types.hpp"
#include "graph/passes/integers.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace treadle::graph {
namespace {

Activation& activation_of(Node& layer) {
  if (IntegerLayer* integers = integer_layer_in(layer.operation)) return integers->activation;
  return layer.is<ConvOp>() ? layer.as<ConvOp>().spec.activation : layer.as<LinearOp>().activation;
}

/// A copy of the layer that makes `value` for one reader, if its epilogue is still open. A product
/// may be behind a reshape.
std::optional<Node> fusable_layer(const Rewriter& rewriter, Value value) {
  const Node* reshape = rewriter.single_use_producer<Reshape>(value);
  const Node* found = rewriter.single_use_producer<LinearOp>(reshape ? reshape->inputs[0] : value);
  if (found == nullptr) found = rewriter.single_use_producer<ConvOp>(value);
  if (found == nullptr) found = single_use_integer_layer(rewriter, value);
  if (found == nullptr) return std::nullopt;
  Node layer = *found;
  return activation_of(layer) == Activation{} ? std::optional(layer) : std::nullopt;
}

/// Whether `addend` varies along the layer's output channels alone, in a sum of that shape.
bool is_per_channel(const Graph& graph, const Node& layer, const Shape& sum, const Shape& addend) {
  const Shape& output = graph[layer.output()].shape;
  if (output.size() < 2) return false;
  const std::size_t from_end = output.size() - 1;
  if (addend.size() < from_end || addend.size() > sum.size()) return false;
  for (std::size_t axis = 0; axis < addend.size(); ++axis) {
    const bool is_channel = addend.size() - axis == from_end;
    if (is_channel ? addend[axis] != output[1] : graph.sizes.known(addend[axis]) != 1) return false;
  }
  return sum[sum.size() - from_end] == output[1];
}

bool fuse_sum(const Graph& graph, Rewriter& rewriter, Node& node, Value result, Value addend) {
  std::optional<Node> layer = fusable_layer(rewriter, result);
  const Shape sum = graph[node.output()].shape;
  if (!layer || result == addend || graph[result].shape != sum ||
      layer->input(slot::residual) != absent) {
    return false;
  }
  const Shape output = graph[layer->output()].shape;
  const bool lacks_bias = layer->input(slot::bias) == absent && layer->inputs.size() <= slot::count;
  if (lacks_bias && is_per_channel(graph, *layer, sum, graph[addend].shape)) {
    // Packed weights hold their bias, so one that is computed would keep them from being packed.
    const Value bias = rewriter.reshaped(addend, {output[1]});
    if (rewriter.frozen_input(bias)) {
      layer->set_input(slot::bias, bias);
      rewriter.take_over_reshaped(node, *layer);
      return true;
    }
  }
  if (graph[addend].shape != sum) {
    if (!is_per_channel(graph, *layer, sum, graph[addend].shape)) return false;
    addend = rewriter.add(Expand{}, {addend}, {graph[addend].type, sum});
  }
  layer->set_input(slot::residual, rewriter.reshaped(addend, output));
  rewriter.take_over_reshaped(node, *layer);
  return true;
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (lone_instruction(&node, Function::add) != nullptr) {
      const Value left = node.inputs[0];
      const Value right = node.inputs[1];
      if (!fuse_sum(graph, rewriter, node, left, right))
        fuse_sum(graph, rewriter, node, right, left);
    } else if (const Instruction* instruction = lone_instruction(&node, Function::activation)) {
      std::optional<Node> layer = fusable_layer(rewriter, node.inputs[0]);
      if (!layer || graph[node.inputs[0]].shape != graph[node.output()].shape) return;
      activation_of(*layer) = instruction->activation;
      rewriter.take_over_reshaped(node, *layer);
    }
  });
}

void slice_before_linears(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    const Node* reshape = rewriter.single_use_producer<Reshape>(node.input(0));
    const Node* found =
        rewriter.single_use_producer<LinearOp>(reshape ? reshape->inputs[0] : node.input(0));
    if (!node.is<Slice>() || found == nullptr || found->input(slot::residual) != absent) return;
    Node linear = *found;
    const Tensor input = graph[linear.inputs[0]];
    const Tensor result = graph[node.output()];
    Shape whole = graph[node.inputs[0]].shape;
    if (input.shape.size() != 2 || node.as<Slice>().axis + 1 >= std::ssize(whole) ||
        result.shape.size() != whole.size() ||
        whole.back() != graph[linear.output()].shape.back()) {
      return;
    }
    Shape part = result.shape;
    whole.back() = part.back() = input.shape[1];
    Size rows = part[0];
    for (std::size_t axis = 1; axis + 1 < part.size(); ++axis)
      rows = graph.sizes.apply(Arithmetic::multiply, rows, part[axis]);
    const Value kept = rewriter.add(node.operation, {rewriter.reshaped(linear.inputs[0], whole)},
                                    {input.type, part});
    linear.inputs[0] = rewriter.reshaped(kept, {rows, input.shape[1]});
    node.inputs = {rewriter.add(linear.operation, linear.inputs,
                                {result.type, {rows, result.shape.back()}}, linear.label)};
    node.operation = Reshape{};
  });
}

void join_separable_convs(Graph& graph) {
  const auto is_packed = [](const Node* node, bool depthwise) {
    if (node == nullptr || !node->is<ConvOp>() || !node->as<ConvOp>().packed ||
        node->as<ConvOp>().is_gradient) {
      return false;
    }
    const ConvSpec& spec = node->as<ConvOp>().spec;
    return depthwise ? spec.groups > 1 && spec.groups == spec.in_channels
                     : spec.groups == 1 && spec.kernel == Dims{1, 1};
  };
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (!is_packed(&node, false)) return;
    SeparableConvs joined{{node.as<ConvOp>()}};
    for (const bool depthwise : {true, false}) {
      const Node* earlier = rewriter.single_use_producer<ConvOp>(node.inputs[0]);
      if (!is_packed(earlier, depthwise) || earlier->input(slot::residual) != absent ||
          node.input(slot::residual) == node.inputs[0]) {
        break;
      }
      joined.parts.insert(joined.parts.begin(), earlier->as<ConvOp>());
      node.outputs.push_back(rewriter.add_value(graph[earlier->output()]));
      node.inputs[0] = earlier->inputs[0];
      node.label = earlier->label;
      node.operation = joined;
    }
  });
}

void merge_linears(Graph& graph) {
  // Each part's output lives from the first's place on, so a long list would cost memory.
  constexpr std::size_t most_parts = 4;
  std::vector<Node> nodes;
  std::vector<std::size_t> ready_at(graph.values.size());  // The first place that can read a value.
  std::map<Value, std::size_t> place_by_input;
  for (Node& node : graph.nodes) {
    std::size_t place = nodes.size();
    if (node.is<LinearOp>() && !is_integer(graph[node.output()].type) && node.outputs.size() == 1 &&
        !node.as<LinearOp>().differentiates) {
      node.inputs.resize(slot::count, absent);
      std::size_t& first = place_by_input.try_emplace(node.inputs[0], place).first->second;
      const auto is_ready = [&](Value v) { return v == absent || ready_at[index_of(v)] <= first; };
      if (first < place && nodes[first].outputs.size() < most_parts &&
          std::ranges::all_of(node.inputs, is_ready)) {
        place = first;
      }
      first = place;
    }
    for (const Value output : node.outputs) {
      if (output != absent) ready_at[index_of(output)] = place + 1;
    }
    if (place == nodes.size()) {
      nodes.push_back(std::move(node));
      continue;
    }
    Node& merged = nodes[place];
    if (merged.is<LinearOp>()) merged.operation = MergedLinears{{merged.as<LinearOp>()}};
    merged.as<MergedLinears>().parts.push_back(node.as<LinearOp>());
    merged.inputs.insert(merged.inputs.end(), node.inputs.begin(), node.inputs.end());
    merged.outputs.push_back(node.output());
  }
  graph.nodes = std::move(nodes);
}

}  // namespace treadle::graph
