// The operations on tensors that a file has quantised itself.
#pragma once

#include "graph/definitions/layers.hpp"
#include "graph/integer_calls.hpp"

namespace treadle::graph {

template <>
struct Define<QuantizationSpec> : Defaults {
  static constexpr const char* name = "quantize";
  static constexpr ResultLayout layout = ResultLayout::as_inputs;

  static StepPtr step(const QuantizationSpec& op, const Operands& operands) {
    return operands.call<QuantizationCall>(op, operands.input(0), operands.input(1),
                                           operands.input(2));
  }
  static std::string describe(const QuantizationSpec& /*op*/, const Graph& graph,
                              const Node& node) {
    if (is_integer(graph[node.inputs[0]].type)) return "dequantize";
    return is_integer(graph[node.output()].type) ? name : "quantize + dequantize";
  }
};

template <>
struct Define<DynamicQuantizationSpec> : OnFloats {
  static constexpr const char* name = "range + quantize";
  static constexpr ResultLayout layout = ResultLayout::as_inputs;

  static std::vector<TensorType> infer(const DynamicQuantizationSpec& /*op*/,
                                       const InputTypes& in) {
    return {{DataType::u8, in[0].shape}, {DataType::f32, {}}, {DataType::u8, {}}};
  }
  static StepPtr step(const DynamicQuantizationSpec& /*op*/, const Operands& operands) {
    return make<DynamicQuantizationCall>(operands.input(0), operands.output(0), operands.output(1),
                                         operands.output(2), operands.workers);
  }
};

/// Both infer f32 results. A node may name s32 or bytes instead.
struct OnIntegers : Defaults {
  static constexpr std::size_t needed_inputs = 2;
  static constexpr bool may_overwrite_residual = true;

  static std::string described(const char* name, const IntegerLayer& op, const Graph& graph,
                               const Node& node) {
    return join("int8 ", name, epilogue_of(node, op.activation),
                element_bytes(graph[node.output()].type) == 1 ? " + quantize" : "");
  }
};

template <>
struct Define<IntegerLinearOp> : OnIntegers {
  static constexpr const char* name = "linear";

  static TensorType infer(const IntegerLinearOp& /*op*/, const InputTypes& in) {
    return {DataType::f32, Define<LinearOp>::infer({}, in).shape};
  }
  static StepPtr step(const IntegerLinearOp& op, const Operands& operands) {
    return make<IntegerLinearCall>(op, operands);
  }
  static std::string describe(const IntegerLinearOp& op, const Graph& graph, const Node& node) {
    return described(name, op, graph, node);
  }
};

template <>
struct Define<IntegerConvOp> : OnIntegers {
  static constexpr const char* name = "conv";
  static constexpr ResultLayout layout = ResultLayout::channels_last;

  static TensorType infer(const IntegerConvOp& op, const InputTypes& in) {
    return {DataType::f32, Define<ConvOp>::convolved_shape(op.spec, in[0].shape)};
  }
  static StepPtr step(const IntegerConvOp& op, const Operands& operands) {
    return make<IntegerConvCall>(op, operands);
  }
  static std::string describe(const IntegerConvOp& op, const Graph& graph, const Node& node) {
    return described(name, op, graph, node);
  }
};

}  // namespace treadle::graph
