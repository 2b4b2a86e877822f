// The operations that only training has.
#pragma once

#include "graph/definitions/floats.hpp"
#include "ops/attention/backward.hpp"
#include "ops/embedding/embedding.hpp"
#include "ops/norm/channel_norm_gradient.hpp"

namespace treadle::graph {

/// Those that take indices or a seed leave their types to their steps.
struct OfTraining : Defaults {
  static constexpr bool has_optional_outputs = true;
  static constexpr ResultLayout layout = ResultLayout::channels_last;
};

inline bool is_along_rows(const NormSpec& spec) {
  return spec.kind == NormKind::layer || spec.kind == NormKind::rms;
}

/// Null if it is not given.
inline const void* seed_in(const ConstTensorView& tensor) {
  if (tensor.given()) check_tensor({"seed", tensor}, {}, DataType::s64);
  return tensor.data;
}

template <>
struct Define<TrainingNorm> : OfTraining {
  static constexpr const char* name = "training norm";

  static StepPtr step(const TrainingNorm& op, const Operands& operands) {
    const NormTensors tensors{.input = operands.input(slot::input),
                              .weight = operands.input(slot::weight),
                              .bias = operands.input(slot::bias),
                              .residual = operands.input(slot::residual),
                              .running_mean = operands.input(slot::count),
                              .running_variance = operands.input(slot::count + 1),
                              .output = operands.outputs[0],
                              .mean = operands.output(1),
                              .inverse_deviation = operands.output(2),
                              .new_running_mean = operands.output(3),
                              .new_running_variance = operands.output(4)};
    return is_along_rows(op.spec) ? make<RowNormCall>(op.spec, tensors, operands.workers)
                                  : make<ChannelNormCall>(op.spec, tensors, operands.workers);
  }
  static std::string describe(const TrainingNorm& op, const Graph& /*graph*/, const Node& node) {
    return join(name_of(op.spec.kind), "_norm", epilogue_of(node, op.spec.activation));
  }
};

template <>
struct Define<NormGradient> : OfTraining {
  static constexpr const char* name = "norm gradient";
  static constexpr std::size_t needed_inputs = 2;

  static StepPtr step(const NormGradient& op, const Operands& operands) {
    using enum NormGradient::Input;
    const NormGradients tensors{.output_gradient = operands.input(incoming),
                                .input = operands.input(input),
                                .weight = operands.input(weight),
                                .bias = operands.input(bias),
                                .mean = operands.input(mean),
                                .inverse_deviation = operands.input(inverse_deviation),
                                .preactivation = operands.input(preactivation),
                                .input_gradient = operands.outputs[0],
                                .weight_gradient = operands.output(1),
                                .bias_gradient = operands.output(2),
                                .residual_gradient = operands.output(3)};
    return is_along_rows(op.spec)
               ? make<RowNormGradientCall>(op.spec, tensors, operands.workers)
               : make<ChannelNormGradientCall>(op.spec, tensors, operands.workers);
  }
  static std::string describe(const NormGradient& op, const Graph& /*graph*/, const Node& node) {
    const bool has_residual = node.outputs.size() > 3 && node.outputs[3] != absent;
    return join(name_of(op.spec.kind), "_norm", has_residual ? " + residual" : "",
                op.spec.activation != Activation{} ? join(" + ", op.spec.activation) : "",
                " gradient");
  }
};

template <>
struct Define<TrainingAttention> : OfTraining {
  static constexpr const char* name = "attention";
  static constexpr std::size_t needed_inputs = 3;
  static constexpr ResultLayout layout = ResultLayout::interleaved_heads;

  static StepPtr step(const TrainingAttention& op, const Operands& operands) {
    return make<AttentionCall>(op.spec, operands.input(0), operands.input(1), operands.input(2),
                               operands.input(3), operands.outputs[0], operands.workers,
                               operands.output(1), seed_in(operands.input(4)));
  }
};

template <>
struct Define<AttentionGradient> : OfTraining {
  static constexpr const char* name = "attention gradient";
  static constexpr std::size_t needed_inputs = 6;
  static constexpr ResultLayout layout = ResultLayout::interleaved_heads;

  static StepPtr step(const AttentionGradient& op, const Operands& operands) {
    const AttentionGradients tensors{.output_gradient = operands.input(0),
                                     .query = operands.input(1),
                                     .key = operands.input(2),
                                     .value = operands.input(3),
                                     .mask = operands.input(6),
                                     .output = operands.input(4),
                                     .log_sum_exp = operands.input(5),
                                     .query_gradient = operands.outputs[0],
                                     .key_gradient = operands.output(1),
                                     .value_gradient = operands.output(2),
                                     .mask_gradient = operands.output(3)};
    return make<AttentionBackwardCall>(op.spec, tensors, operands.workers,
                                       seed_in(operands.input(7)));
  }
};

template <>
struct Define<ConvWeightGradient> : OfTraining {
  static constexpr const char* name = "conv weight gradient";
  static constexpr std::size_t needed_inputs = 2;

  static StepPtr step(const ConvWeightGradient& /*op*/, const Operands& operands) {
    return make<ConvWeightGradientCall>(std::get<Conv>(operands.layer), operands);
  }
};

template <>
struct Define<SoftmaxGradient> : OfTraining {
  static constexpr const char* name = "softmax gradient";
  static constexpr std::size_t needed_inputs = 2;
  static constexpr ResultLayout layout = ResultLayout::dense;

  static StepPtr step(const SoftmaxGradient& op, const Operands& operands) {
    return operands.call<SoftmaxGradientCall>(op.spec, operands.input(0), operands.input(1));
  }
};

template <>
struct Define<PoolGradient> : OfTraining {
  static constexpr const char* name = "pool gradient";

  static StepPtr step(const PoolGradient& op, const Operands& operands) {
    return operands.call<PoolBackwardCall>(op.spec, operands.input(0), operands.input(1));
  }
};

template <>
struct Define<EmbeddingGradient> : OfTraining {
  static constexpr const char* name = "embedding gradient";
  static constexpr std::size_t needed_inputs = 2;

  static StepPtr step(const EmbeddingGradient& op, const Operands& operands) {
    return operands.call<EmbeddingBackwardCall>(op.spec, operands.input(0), operands.input(1));
  }
};

}  // namespace treadle::graph
