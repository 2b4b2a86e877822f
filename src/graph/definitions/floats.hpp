// The operations without weights that run on the vector kernels.
#pragma once

#include <array>

#include "graph/definitions/layers.hpp"
#include "ops/attention/forward.hpp"
#include "ops/attention/rotary.hpp"
#include "ops/elementwise/chain.hpp"
#include "ops/matmul/call.hpp"
#include "ops/norm/channel_norm.hpp"
#include "ops/norm/reduction.hpp"
#include "ops/norm/row_norm.hpp"
#include "ops/norm/softmax.hpp"
#include "ops/pool/pool.hpp"
#include "ops/rearrange/pad.hpp"
#include "ops/rearrange/resize.hpp"

namespace treadle::graph {

template <>
struct Define<MatmulSpec> : OnFloats {
  static constexpr const char* name = "matmul";
  static constexpr std::size_t needed_inputs = 2;

  static TensorType infer(const MatmulSpec& /*op*/, const InputTypes& in) {
    const Ints& left = in[0].shape;
    const Ints& right = in[1].shape;
    if (left.size() < 2 || right.size() < 2)
      fail("a factor has one axis or none, expected a matrix");
    Ints shape = broadcast({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
    shape.insert(shape.end(), {left[left.size() - 2], right.back()});
    return {in[0].type, shape};
  }
  static StepPtr step(const MatmulSpec& op, const Operands& operands) {
    return operands.call<MatmulCall>(op.math, operands.input(0), operands.input(1));
  }
};

template <>
struct Define<AttentionSpec> : OnFloats {
  static constexpr const char* name = "attention";
  static constexpr std::size_t needed_inputs = 3;
  static constexpr ResultLayout layout = ResultLayout::interleaved_heads;

  static TensorType infer(const AttentionSpec& /*op*/, const InputTypes& in) {
    TensorType result = in.of_rank(0, 4);
    result.shape[3] = in.of_rank(2, 4).shape[3];
    return result;
  }
  static StepPtr step(const AttentionSpec& op, const Operands& operands) {
    return operands.call<AttentionCall>(op, operands.input(0), operands.input(1), operands.input(2),
                                        operands.input(3));
  }
};

template <>
struct Define<RotarySpec> : KeepsType {
  static constexpr const char* name = "rotary";
  static constexpr std::size_t needed_inputs = 3;
  static constexpr ResultLayout layout = ResultLayout::interleaved_heads;

  static StepPtr step(const RotarySpec& /*op*/, const Operands& operands) {
    return operands.call<RotaryCall>(operands.input(0), operands.input(1), operands.input(2));
  }
};

inline NormTensors norm_tensors(const Operands& operands) {
  return {.input = operands.input(0),
          .weight = operands.input(1),
          .bias = operands.input(2),
          .output = operands.outputs[0],
          .rounded = operands.output(1)};
}

template <>
struct Define<NormSpec> : KeepsType {
  static constexpr const char* name = "norm";

  static StepPtr step(const NormSpec& op, const Operands& operands) {
    return make<RowNormCall>(op, norm_tensors(operands), operands.workers);
  }
  static std::string describe(const NormSpec& op, const Graph& graph, const Node& node) {
    return join(name_of(op.kind), "_norm", rounding_in(graph, node));
  }
};

template <>
struct Define<ChannelNorm> : KeepsType {
  static constexpr const char* name = "channel_norm";
  static constexpr ResultLayout layout = ResultLayout::channels_last;

  static StepPtr step(const ChannelNorm& op, const Operands& operands) {
    return make<ChannelNormCall>(op.spec, norm_tensors(operands), operands.workers);
  }
  static std::string describe(const ChannelNorm& op, const Graph& /*graph*/, const Node& /*node*/) {
    return join(name_of(op.spec.kind), "_norm");
  }
};

template <>
struct Define<SoftmaxSpec> : KeepsType {
  static constexpr const char* name = "softmax";

  static StepPtr step(const SoftmaxSpec& op, const Operands& operands) {
    return operands.call<SoftmaxCall>(op, operands.input(0));
  }
};

template <>
struct Define<ReductionSpec> : OnFloats {
  static constexpr const char* name = "reduce";

  static StepPtr step(const ReductionSpec& op, const Operands& operands) {
    return operands.call<ReductionCall>(op, operands.input(0));
  }
  static std::string describe(const ReductionSpec& op, const Graph& /*graph*/,
                              const Node& /*node*/) {
    return op.averages ? "mean" : "sum";
  }
};

template <>
struct Define<PoolSpec> : OnFloats {
  static constexpr const char* name = "pool";
  static constexpr ResultLayout layout = ResultLayout::channels_last;

  static TensorType infer(const PoolSpec& op, const InputTypes& in) {
    const PoolSpec spec = completed(op);
    pooled_shape(spec, hints_of(in[0].shape));  // For its errors.
    TensorType result = in[0];
    for (int axis = 0; axis < spec.kernel.rank(); ++axis) {
      const Index stride = spec.stride[axis];
      const Index reach = (spec.kernel[axis] - 1) * spec.dilation[axis] + 1;
      const Int end = result.shape[axis + 2] + spec.padding[axis];
      const Int last =
          (end + spec.padding_end[axis] - reach + (spec.ceil_mode ? stride - 1 : 0)) / stride;
      // Rounding up must not start a window past the input.
      result.shape[axis + 2] = spec.ceil_mode && last * stride >= end ? last : last + 1;
    }
    return result;
  }
  static StepPtr step(const PoolSpec& op, const Operands& operands) {
    return make<PoolCall>(op, operands.input(0), operands.outputs[0], operands.workers,
                          operands.output(1));
  }
};

template <>
struct Define<PadSpec> : OnFloats {
  static constexpr const char* name = "pad";
  static constexpr ResultLayout layout = ResultLayout::as_inputs;

  static StepPtr step(const PadSpec& op, const Operands& operands) {
    return operands.call<PadCall>(op, operands.input(0));
  }
};

template <>
struct Define<ResizeSpec> : OnFloats {
  static constexpr const char* name = "resize";
  static constexpr ResultLayout layout = ResultLayout::channels_last;

  static StepPtr step(const ResizeSpec& op, const Operands& operands) {
    return operands.call<ResizeCall>(op, operands.input(0));
  }
};

template <>
struct Define<ChainSpec> : OnFloats {
  static constexpr const char* name = "elementwise";
  static constexpr std::size_t needed_inputs = 0;
  static constexpr bool takes_any_inputs = true;
  static constexpr ResultLayout layout = ResultLayout::as_inputs;

  static TensorType infer(const ChainSpec& /*op*/, const InputTypes& in) {
    return {in[in.size() - 1].type, in.common_shape()};
  }
  static StepPtr step(const ChainSpec& op, const Operands& operands) {
    return operands.call<ChainCall>(op, operands.inputs);
  }
  static std::string describe(const ChainSpec& op, const Graph& /*graph*/, const Node& /*node*/) {
    constexpr std::array names = {"fill",    "copy",    "round",    "round",        "",
                                  "negate",  "abs",     "sqrt",     "exp",          "log",
                                  "erf",     "add",     "subtract", "multiply",     "divide",
                                  "maximum", "minimum", "less",     "gradient of ", "select"};
    static_assert(names.size() == static_cast<std::size_t>(Function::select) + 1);
    std::string list;
    for (const Instruction& instruction : op.instructions) {
      if (instruction.function == Function::constant && op.instructions.size() > 1) continue;
      list +=
          join(list.empty() ? "" : " + ", names.at(static_cast<std::size_t>(instruction.function)),
               has_activation(instruction.function) ? text(instruction.activation) : "");
    }
    return list;
  }
};

}  // namespace treadle::graph
