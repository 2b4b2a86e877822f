#include "graph/step.hpp"

#include "graph/layer_calls.hpp"
#include "graph/layers.hpp"
#include "graph/rounding_calls.hpp"
#include "ops/attention/attention.hpp"
#include "ops/elementwise/chain.hpp"
#include "ops/matmul/call.hpp"
#include "ops/norm/group_norm.hpp"
#include "ops/norm/norm.hpp"
#include "ops/norm/reduction.hpp"
#include "ops/norm/softmax.hpp"
#include "ops/pool/pool.hpp"
#include "ops/rearrange/concat.hpp"
#include "ops/rearrange/copy.hpp"
#include "ops/rearrange/embedding.hpp"
#include "ops/rearrange/pad.hpp"
#include "ops/rearrange/resize.hpp"

namespace treadle::graph {
namespace {

template <class Call>
class StepOf final : public Step {
 public:
  template <class... Parameters>
  explicit StepOf(const Parameters&... parameters) : call_(parameters...) {}

  TeamNeeds needs() const override { return call_.needs(); }
  void run(Worker& worker) const override { call_.run(worker); }

  std::optional<PrefetchRange> first_weights(const Worker& worker) const override {
    if constexpr (requires { call_.first_weights(worker); }) return call_.first_weights(worker);
    return std::nullopt;
  }

  std::string kernel() const override {
    if constexpr (requires { call_.kernel(); }) return call_.kernel();
    return "vector";
  }

 private:
  Call call_;
};

using Made = std::unique_ptr<Step>;

template <class Call, class... Parameters>
Made make(const Parameters&... parameters) {
  return std::make_unique<StepOf<Call>>(parameters...);
}

/// The step for each kind of operation.
struct Maker {
  const ConstTensorView& in(std::size_t index) const { return operands.input(index); }

  template <class Call, class... Parameters>
  Made call(const Parameters&... parameters) const {
    return make<Call>(parameters..., operands.outputs[0], operands.workers);
  }

  Made operator()(const RoundRows& /*op*/) const { return call<RoundCall>(in(0)); }
  Made operator()(const LinearOp& op) const {
    if (is_integer(operands.outputs[0].type)) {
      return make<RoundingProductCall>(product_of(op, 0, operands), operands.workers);
    }
    return make<LinearCall>(std::span(&op, 1), operands);
  }
  Made operator()(const MergedLinears& op) const { return make<LinearCall>(op.parts, operands); }
  Made operator()(const ConvOp& op) const {
    return make<ConvCall>(op, std::get<Conv>(layer), operands);
  }
  Made operator()(const SeparableConvs& op) const { return make<SeparableCall>(op, operands); }
  Made operator()(const RnnOp& op) const {
    return make<RnnCall>(op, std::get<Rnn>(layer), operands);
  }
  Made operator()(const PoolSpec& op) const { return call<PoolCall>(op, in(0)); }
  Made operator()(const MatmulSpec& op) const { return call<MatmulCall>(op.math, in(0), in(1)); }
  Made operator()(const AttentionSpec& op) const {
    return call<AttentionCall>(op, in(0), in(1), in(2), in(3));
  }
  Made operator()(const NormSpec& op) const {
    return make<NormCall>(op, in(0), in(1), in(2), operands.outputs[0], operands.workers,
                          operands.output(1));
  }
  Made operator()(const GroupNormSpec& op) const {
    return call<GroupNormCall>(op, in(0), in(1), in(2));
  }
  Made operator()(const SoftmaxSpec& op) const { return call<SoftmaxCall>(op, in(0)); }
  Made operator()(const ReductionSpec& op) const { return call<ReductionCall>(op, in(0)); }
  Made operator()(const PadSpec& op) const { return call<PadCall>(op, in(0)); }
  Made operator()(const ResizeSpec& op) const { return call<ResizeCall>(op, in(0)); }
  Made operator()(const ConcatSpec& op) const { return call<ConcatCall>(op, operands.inputs); }
  Made operator()(const ChainSpec& op) const { return call<ChainCall>(op, operands.inputs); }

  Made operator()(const Embedding& op) const {
    const std::span<const IndexView> indices = operands.arguments.indices;
    if (op.indices >= indices.size()) {
      fail("indices has ", indices.size(), " tensors, expected more than ", op.indices);
    }
    return call<EmbeddingCall>(in(0), indices[op.indices]);
  }

  /// The plan made its output dense, so that has any shape of as many elements.
  Made operator()(const Reshape& /*op*/) const {
    const TensorView& output = operands.outputs[0];
    return make_copy(in(0), {output.data, output.type, in(0).shape, dense_strides(in(0).shape)},
                     operands.workers);
  }

  /// The other views, and a batch norm, which a pass has expanded.
  Made operator()(const auto& /*op*/) const { fail("this node has no step"); }

  const Layer& layer;
  const Operands& operands;
};

}  // namespace

Layer layer_of(const Graph& graph, const Node& node) {
  if (const auto* conv = std::get_if<ConvOp>(&node.operation)) {
    return conv->packed ? std::get<Conv>(graph.recipes[*conv->packed].layer) : conv_of(graph, node);
  }
  if (const auto* rnn = std::get_if<RnnOp>(&node.operation)) {
    return rnn->packed ? std::get<Rnn>(graph.recipes[*rnn->packed].layer) : rnn_of(graph, node);
  }
  return {};
}

Made make_step(const Node& node, const Layer& layer, const Operands& operands) {
  return std::visit(Maker{layer, operands}, node.operation);
}

Made make_copy(const ConstTensorView& input, const TensorView& output, int workers) {
  return make<CopyCall>(input, output, workers);
}

}  // namespace treadle::graph
