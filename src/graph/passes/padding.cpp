// Zeros around an image become the padding of the convolution that reads it. Its weight's gradient
// reads the same zeros, and its input's gradient is cropped by as much.
#include <optional>

#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace treadle::graph {
namespace {

/// `spec`, with the padding that `pad` adds to the spatial axes, or with `crops` that it cuts off.
std::optional<ConvSpec> with_padding(const Graph& graph, ConvSpec spec, const Node& pad,
                                     bool crops) {
  const auto& padding = pad.as<PadSpec>();
  const Shape& inner = graph[crops ? pad.output() : pad.inputs[0]].shape;
  const Shape& outer = graph[crops ? pad.inputs[0] : pad.output()].shape;
  const int rank = spec.kernel.rank() + 2;
  if (spec.transposed != crops || padding.mode != PadMode::constant || padding.value != 0 ||
      std::ssize(inner) != rank || std::ssize(outer) != rank) {
    return std::nullopt;
  }
  for (int axis = 0; axis < rank; ++axis) {
    const Index before = crops ? -padding.before[axis] : padding.before[axis];
    const Index both = graph.sizes.difference(outer[axis], inner[axis]).value_or(-1);
    if (before < 0 || both < before || (axis < 2 && both > 0)) return std::nullopt;
    if (axis < 2) continue;
    spec.padding[axis - 2] += before;
    spec.padding_end[axis - 2] += both - before;
  }
  return spec;
}

void absorb_pad(const Graph& graph, const Rewriter& rewriter, ConvSpec& spec, Value& image) {
  const Node* pad = rewriter.made_by<PadSpec>(image);
  if (pad == nullptr) return;
  if (const auto padded = with_padding(graph, spec, *pad, false)) {
    spec = *padded;
    image = pad->inputs[0];
  }
}

void absorb_crop(const Graph& graph, const Rewriter& rewriter, Node& crop) {
  const Node* gradient = rewriter.single_use_producer<ConvOp>(crop.inputs[0]);
  if (gradient == nullptr || !gradient->as<ConvOp>().is_gradient) return;
  if (const auto cropped = with_padding(graph, gradient->as<ConvOp>().spec, crop, true)) {
    take_over(crop, *gradient);
    crop.as<ConvOp>().spec = *cropped;
  }
}

}  // namespace

void fold_padding(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (node.is<PadSpec>()) {
      absorb_crop(graph, rewriter, node);
    } else if (node.is<ConvWeightGradient>()) {
      absorb_pad(graph, rewriter, node.as<ConvWeightGradient>().spec, node.inputs[1]);
    } else if (node.is<ConvOp>() && !node.as<ConvOp>().is_gradient) {
      absorb_pad(graph, rewriter, node.as<ConvOp>().spec, node.inputs[slot::input]);
    }
  });
}

}  // namespace treadle::graph
