// The operators behind the nodes that have weights. Activation and output type belong to the node,
// so that they do not keep two nodes from sharing packed weights.
#pragma once

#include "graph/graph.hpp"
#include "graph/rnn_operands.hpp"

namespace treadle::graph {

/// Weights that a batch norm has scaled can leave the range of f16. So they are rounded before
/// that, and the layer multiplies them as they then are.
inline bool rounds_before_folding(const ConvOp& conv) {
  return conv.epsilon && conv.spec.math == Math::f16;
}

/// Of a ConvOp that is not yet packed.
inline Conv conv_of(const Graph& graph, const Node& node, Quantize quantize = Quantize::none) {
  const auto& conv = node.as<ConvOp>();
  ConvSpec spec = conv.spec;
  spec.activation = {};
  spec.weight_type = conv.epsilon ? DataType::f32 : graph[node.input(slot::weight)].type;
  spec.output_type = DataType::f32;
  if (rounds_before_folding(conv)) spec.math = Math::f32;
  spec.quantize = quantize;
  return Conv(spec);
}

/// Of an RnnOp that is not yet packed.
inline Rnn rnn_of(const Graph& graph, const Node& node, Quantize quantize = Quantize::none) {
  RnnSpec spec = node.as<RnnOp>().spec;
  const Value weight = node.input(first_rnn_weight);
  if (weight != absent) spec.weight_type = graph[weight].type;
  spec.output_type = graph[node.output()].type;
  spec.quantize = quantize;
  return Rnn(spec);
}

}  // namespace treadle::graph
