// The operations that have weights.
#pragma once

#include <algorithm>

#include "graph/definitions/define.hpp"
#include "graph/gated_call.hpp"
#include "graph/layer_calls.hpp"
#include "graph/rounding_calls.hpp"

namespace treadle::graph {

inline std::string epilogue_of(const Node& node, const Activation& activation) {
  return join(node.input(slot::residual) != absent ? " + residual" : "",
              activation != Activation{} ? join(" + ", activation) : "");
}

inline const char* precision_of(Quantize quantize) {
  return quantize == Quantize::none ? "" : "int8 ";
}

inline const char* precision_of(const LinearOp& op) {
  if (op.blocks) return op.blocks->rounds_input ? "int4 " : "4-bit ";
  return op.quantize == Quantize::int4 ? "int4 " : precision_of(op.quantize);
}

inline const char* rounding_in(const Graph& graph, const Node& node) {
  return is_integer(graph[node.outputs.back()].type) ? " + quantize" : "";
}

template <>
struct Define<LinearOp> : OnFloats {
  static constexpr const char* name = "linear";
  static constexpr std::size_t needed_inputs = 2;
  static constexpr bool may_overwrite_residual = true;

  static TensorType infer(const LinearOp& /*op*/, const InputTypes& in) {
    return {in[0].type, {in.of_rank(0, 2).shape[0], in.of_rank(slot::weight, 2).shape[0]}};
  }
  static StepPtr step(const LinearOp& op, const Operands& operands) {
    if (is_integer(operands.outputs[0].type)) {
      return make<RoundingProductCall>(product_of(op, 0, operands), operands.workers);
    }
    return make<LinearCall>(std::span(&op, 1), operands);
  }
  static std::string describe(const LinearOp& op, const Graph& graph, const Node& node) {
    return join(precision_of(op), name, epilogue_of(node, op.activation),
                op.differentiates ? " gradient" : "", rounding_in(graph, node));
  }
};

template <>
struct Define<RoundRows> : OnFloats {
  static constexpr const char* name = "quantize";

  static StepPtr step(const RoundRows& /*op*/, const Operands& operands) {
    return operands.call<RoundCall>(operands.input(0));
  }
};

template <>
struct Define<MergedLinears> : OnFloats {
  static constexpr const char* name = "linears";
  static constexpr std::size_t needed_inputs = 2;

  static StepPtr step(const MergedLinears& op, const Operands& operands) {
    return make<LinearCall>(op.parts, operands);
  }
  static std::string describe(const MergedLinears& op, const Graph& /*graph*/,
                              const Node& /*node*/) {
    return join(precision_of(op.parts[0]), "linear x", op.parts.size());
  }
};

template <>
struct Define<GatedLinears> : OnFloats {
  static constexpr const char* name = "gated linears";

  static StepPtr step(const GatedLinears& op, const Operands& operands) {
    return make<GatedCall>(op, operands);
  }
  static std::string describe(const GatedLinears& op, const Graph& /*graph*/, const Node& node) {
    return join(precision_of(op.gate), name, epilogue_of(node, op.gate.activation));
  }
};

template <>
struct Define<ConvOp> : OnFloats {
  static constexpr const char* name = "conv";
  static constexpr std::size_t needed_inputs = 2;
  static constexpr bool may_overwrite_residual = true;
  static constexpr ResultLayout layout = ResultLayout::channels_last;

  static TensorType infer(const ConvOp& op, const InputTypes& in) {
    return {in[0].type, convolved_shape(op.spec, in[0].shape)};
  }
  static StepPtr step(const ConvOp& op, const Operands& operands) {
    return make<ConvCall>(op, std::get<Conv>(operands.layer), operands);
  }
  static std::string describe(const ConvOp& op, const Graph& /*graph*/, const Node& node) {
    return join(precision_of(op.spec.quantize), name, op.is_gradient ? " input gradient" : "",
                op.epsilon ? " + batch_norm" : "", epilogue_of(node, op.spec.activation));
  }

  static Ints convolved_shape(const ConvSpec& given, Ints shape) {
    const Conv conv(given);
    conv.output_shape(hints_of(shape));  // For its errors.
    const ConvSpec& spec = conv.spec();
    shape[1] = spec.out_channels;
    for (int axis = 0; axis < spec.kernel.rank(); ++axis) {
      const Index reach = (spec.kernel[axis] - 1) * spec.dilation[axis] + 1;
      const Index overhang = reach - spec.padding[axis] - spec.padding_end[axis];
      Int& size = shape[axis + 2];
      size = spec.transposed ? (size - 1) * spec.stride[axis] + overhang + spec.output_padding[axis]
                             : (size - overhang) / spec.stride[axis] + 1;
    }
    return shape;
  }
};

template <>
struct Define<SeparableConvs> : OnFloats {
  static constexpr const char* name = "convs";
  static constexpr ResultLayout layout = ResultLayout::channels_last;

  static StepPtr step(const SeparableConvs& op, const Operands& operands) {
    return make<SeparableCall>(op, operands);
  }
  static std::string describe(const SeparableConvs& op, const Graph& /*graph*/, const Node& node) {
    const auto& quantized =
        std::ranges::max(op.parts, {}, [](const ConvOp& part) { return part.spec.quantize; });
    return join(precision_of(quantized.spec.quantize), "conv x", op.parts.size(),
                epilogue_of(node, op.parts.back().spec.activation));
  }
};

template <>
struct Define<RnnOp> : OnFloats {
  static constexpr const char* name = "rnn";

  static std::vector<TensorType> infer(const RnnOp& op, const InputTypes& in) {
    const auto& [type, shape] = in.of_rank(0, 3);
    const RnnSpec& spec = op.spec;
    const Index directions = spec.bidirectional ? 2 : 1;
    const Index width = spec.projection_size > 0 ? spec.projection_size : spec.hidden_size;
    std::vector<TensorType> results{{type, {shape[0], shape[1], directions * width}},
                                    {type, {spec.layers * directions, shape[1], width}}};
    if (spec.cell == Cell::lstm)
      results.push_back({type, {spec.layers * directions, shape[1], spec.hidden_size}});
    return results;
  }
  static StepPtr step(const RnnOp& op, const Operands& operands) {
    return make<RnnCall>(op, std::get<Rnn>(operands.layer), operands);
  }
  static std::string describe(const RnnOp& op, const Graph& /*graph*/, const Node& /*node*/) {
    return join(precision_of(op.spec.quantize), op.spec.cell);
  }
};

/// A pass folds or expands it, so it has no step.
template <>
struct Define<BatchNorm> : KeepsType {
  static constexpr const char* name = "batch_norm";
  static constexpr std::size_t needed_inputs = 3;
};

}  // namespace treadle::graph
