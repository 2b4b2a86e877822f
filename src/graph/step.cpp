#include "graph/step.hpp"

#include "graph/layers.hpp"
#include "ops/rearrange/copy.hpp"

namespace treadle::graph {

Layer layer_of(const Graph& graph, const Node& node) {
  if (const auto* conv = std::get_if<ConvOp>(&node.operation)) {
    return conv->packed ? std::get<Conv>(graph.recipes[*conv->packed].layer) : conv_of(graph, node);
  }
  if (node.is<ConvWeightGradient>()) return Conv(node.as<ConvWeightGradient>().spec);
  if (const auto* rnn = std::get_if<RnnOp>(&node.operation)) {
    return rnn->packed ? std::get<Rnn>(graph.recipes[*rnn->packed].layer) : rnn_of(graph, node);
  }
  return {};
}

StepPtr make_copy(const ConstTensorView& input, const TensorView& output, int workers) {
  return make<CopyCall>(input, output, workers);
}

}  // namespace treadle::graph
