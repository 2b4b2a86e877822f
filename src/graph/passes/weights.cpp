// The passes that bring a layer's weights back to the graph's inputs, and pack them.
#include <algorithm>
#include <map>

#include "base/types.hpp"
#include "graph/layers.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace treadle::graph {
namespace {

Value before_cast(const Graph& graph, Rewriter& rewriter, Value value, DataType type) {
  const Node* node = rewriter.producer(value);
  if (lone_instruction(node, rounding_function(type)) != nullptr) {
    return graph[node->inputs[0]].shape == graph[value].shape ? node->inputs[0] : value;
  }
  if (node == nullptr || !node->is<Permute>()) return value;
  const Value original = before_cast(graph, rewriter, node->inputs[0], type);
  if (original == node->inputs[0]) return value;
  return rewriter.add(node->operation, {original}, {graph[original].type, graph[value].shape});
}

bool are_frozen(const Rewriter& rewriter, const std::vector<Value>& values) {
  return std::ranges::all_of(
      values, [&](Value value) { return value == absent || rewriter.frozen_input(value); });
}

/// The inputs of a layer that hold its weights.
std::vector<std::size_t> weight_slots(const Node& node) {
  std::vector<std::size_t> slots;
  const auto append = [&](std::size_t first, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) slots.push_back(first + i);
  };
  if (node.is<LinearOp>() || node.is<ConvOp>()) append(slot::weight, 2);
  if (has_blocks(node.operation)) append(slot::weight_scales, 2);
  if (node.is<ConvOp>() && node.as<ConvOp>().epsilon) append(slot::count, 4);
  if (node.is<RnnOp>()) append(first_rnn_weight, rnn_weight_count(node.as<RnnOp>().spec));
  return slots;
}

/// It lacks its sources.
std::optional<Recipe> recipe_for(const Graph& graph, const Node& node) {
  if (node.is<RnnOp>()) return Recipe{rnn_of(graph, node, node.as<RnnOp>().spec.quantize), {}};
  if (node.is<ConvOp>()) {
    const auto& conv = node.as<ConvOp>();
    return Recipe{conv_of(graph, node, conv.spec.quantize),
                  {},
                  false,
                  conv.epsilon,
                  rounds_before_folding(conv)};
  }
  const Tensor& weight = graph[node.input(slot::weight)];
  if (weight.shape.size() != 2) return std::nullopt;
  const std::optional<Index> outputs = graph.sizes.known(weight.shape[0]);
  const std::optional<BlockFormat>& blocks = node.as<LinearOp>().blocks;
  const std::optional<Index> inputs =
      graph.sizes.known((blocks ? graph[node.input(slot::input)] : weight).shape[1]);
  if (!inputs || !outputs) return std::nullopt;
  if (blocks)
    return Recipe{.layer = blocks->linear(*inputs, *outputs), .sources = {}, .blocks = blocks};
  return Recipe{Linear({.in_features = *inputs,
                        .out_features = *outputs,
                        .weight_type = weight.type,
                        .math = node.as<LinearOp>().math,
                        .quantize = node.as<LinearOp>().quantize}),
                {}};
}

}  // namespace

void absorb_weight_casts(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (!node.is<LinearOp>() && !node.is<ConvOp>()) return;
    const DataType rounding =
        rounding_of(node.is<LinearOp>() ? node.as<LinearOp>().math : node.as<ConvOp>().spec.math);
    if (rounding == DataType::f32) return;
    for (const std::size_t place : {slot::weight, slot::bias}) {
      node.set_input(place, before_cast(graph, rewriter, node.input(place), rounding));
    }
  });
}

void fold_batch_norms(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    const Node* conv = rewriter.single_use_producer<ConvOp>(node.input(0));
    if (!node.is<BatchNorm>() || node.as<BatchNorm>().has_inverse_deviation || conv == nullptr)
      return;
    const std::vector statistics{node.input(1), node.input(2), node.input(3), node.input(4)};
    const auto& op = conv->as<ConvOp>();
    if (op.epsilon || op.spec.activation != Activation{} || conv->input(slot::residual) != absent ||
        !are_frozen(rewriter, statistics) ||
        !are_frozen(rewriter, {conv->input(slot::weight), conv->input(slot::bias)})) {
      return;
    }
    const float epsilon = node.as<BatchNorm>().epsilon;
    take_over(node, *conv);
    node.as<ConvOp>().epsilon = epsilon;
    node.inputs.resize(slot::count, absent);
    node.inputs.insert(node.inputs.end(), statistics.begin(), statistics.end());
  });
}

void pack_frozen_weights(Graph& graph) {
  std::map<std::pair<std::vector<std::optional<std::size_t>>, std::string>, std::size_t> places;
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    const std::vector<std::size_t> slots = weight_slots(node);
    std::vector<Value> weights;
    weights.reserve(slots.size());
    for (const std::size_t place : slots) weights.push_back(node.input(place));
    if (weights.empty() || weights[0] == absent) return;
    const Node* permute = rewriter.made_by<Permute>(weights[0]);
    const bool transposed =
        node.is<LinearOp>() && permute != nullptr && permute->as<Permute>() == Permute{{1, 0}};
    if (transposed) weights[0] = permute->inputs[0];
    if (!are_frozen(rewriter, weights)) return;
    std::optional<Recipe> recipe = recipe_for(graph, node);
    if (!recipe) return;

    recipe->transposed = transposed;
    for (const Value weight : weights) recipe->sources.push_back(rewriter.frozen_input(weight));
    const auto [entry, is_new] =
        places.try_emplace({recipe->sources, recipe->key()}, graph.recipes.size());
    if (is_new) graph.recipes.push_back(*recipe);
    const Packed packed = entry->second;
    if (node.is<LinearOp>()) node.as<LinearOp>().packed = packed;
    if (node.is<ConvOp>()) node.as<ConvOp>().packed = packed;
    if (node.is<RnnOp>()) node.as<RnnOp>().packed = packed;
    for (const std::size_t place : slots) node.set_input(place, absent);
  });
  for (Node& node : graph.nodes) {
    const auto settle = [&](Quantize& quantize, const Packed& packed) {
      quantize = packed ? graph.recipes[*packed].quantize() : Quantize::none;
    };
    if (auto* op = std::get_if<LinearOp>(&node.operation)) settle(op->quantize, op->packed);
    if (auto* op = std::get_if<ConvOp>(&node.operation)) settle(op->spec.quantize, op->packed);
    if (auto* op = std::get_if<RnnOp>(&node.operation)) settle(op->spec.quantize, op->packed);
  }
}

}  // namespace treadle::graph
