// The passes for tensors that a file has quantised itself.
#include "graph/passes/integers.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/integer_calls.hpp"
#include "graph/passes/passes.hpp"

namespace treadle::graph {
namespace {

void quantize_in_layer(Rewriter& rewriter, Node& node) {
  const Node* found = single_use_integer_layer(rewriter, node.inputs[0]);
  const Quantization quantization = node.as<QuantizationSpec>().quantization;
  // A layer multiplies by the inverse.
  if (found == nullptr || node.input(1) != absent || node.input(2) != absent ||
      !std::isnormal(1 / quantization.scale)) {
    return;
  }
  Node layer = *found;
  integer_layer_in(layer.operation)->output = quantization;
  rewriter.take_over_reshaped(node, layer);
}

/// `node` dequantises. It then also does the rounding before it, and the bytes stay in L1.
void join_round_trip(const Graph& graph, const Rewriter& rewriter, Node& node) {
  const Node* rounding = rewriter.single_use_producer<QuantizationSpec>(node.inputs[0]);
  if (rounding != nullptr && is_float(graph[rounding->inputs[0]].type) &&
      rounding->as<QuantizationSpec>().quantization == node.as<QuantizationSpec>().quantization &&
      rounding->input(1) == node.input(1) && rounding->input(2) == node.input(2)) {
    node.inputs[0] = rounding->inputs[0];
  }
}

Recipe integer_recipe_for(const Graph& graph, const Node& node) {
  if (node.is<IntegerConvOp>()) return {conv_of(node.as<IntegerConvOp>()), {}};
  const Shape& weight = graph[node.input(slot::weight)].shape;
  return {Linear({.in_features = graph.sizes.known(weight.at(1)).value_or(-1),
                  .out_features = graph.sizes.known(weight.at(0)).value_or(-1),
                  .weight_type = DataType::s8,
                  .reduced_range = node.as<IntegerLinearOp>().reduced_range}),
          {}};
}

}  // namespace

const Node* single_use_integer_layer(const Rewriter& rewriter, Value value) {
  const Node* reshape = rewriter.single_use_producer<Reshape>(value);
  const Node* linear = rewriter.single_use_producer<IntegerLinearOp>(
      reshape != nullptr ? reshape->inputs[0] : value);
  return linear != nullptr ? linear : rewriter.single_use_producer<IntegerConvOp>(value);
}

void fuse_quantization(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, &Node::is<QuantizationSpec>)) return;
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (!node.is<QuantizationSpec>()) return;
    if (is_integer(graph[node.output()].type)) {
      quantize_in_layer(rewriter, node);
    } else {
      join_round_trip(graph, rewriter, node);
    }
  });
}

void pack_integer_weights(Graph& graph) {
  constexpr std::array slots{slot::weight, slot::bias, slot::weight_scales,
                             slot::weight_zero_points};
  const auto is_layer = [](Node& node) { return integer_layer_in(node.operation) != nullptr; };
  if (std::ranges::none_of(graph.nodes, is_layer)) return;
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    const auto is_frozen = [&](std::size_t place) {
      return node.input(place) == absent || rewriter.frozen_input(node.input(place)).has_value();
    };
    if (!is_layer(node) || !std::ranges::all_of(slots, is_frozen)) return;
    Recipe recipe = integer_recipe_for(graph, node);
    for (const std::size_t place : slots) {
      recipe.sources.push_back(rewriter.frozen_input(node.input(place)));
      node.set_input(place, absent);
    }
    integer_layer_in(node.operation)->packed = graph.recipes.size();
    graph.recipes.push_back(std::move(recipe));
  });
}

}  // namespace treadle::graph
