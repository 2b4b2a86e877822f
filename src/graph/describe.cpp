#include "graph/describe.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/types.hpp"

namespace treadle::graph {
namespace {

std::string epilogue(const Node& node, const Activation& activation) {
  return join(node.input(slot::residual) != absent ? " + residual" : "",
              activation != Activation{} ? join(" + ", activation) : "");
}

const char* precision(Quantize quantize) { return quantize == Quantize::none ? "" : "int8 "; }

std::string functions(const ChainSpec& chain) {
  constexpr std::array names = {"fill",    "copy",    "round",    "round",    "",
                                "negate",  "abs",     "sqrt",     "exp",      "log",
                                "erf",     "add",     "subtract", "multiply", "divide",
                                "maximum", "minimum", "less",     "select"};
  static_assert(names.size() == static_cast<std::size_t>(Function::select) + 1);
  std::string list;
  for (const Instruction& instruction : chain.instructions) {
    if (instruction.function == Function::constant && chain.instructions.size() > 1) continue;
    list +=
        join(list.empty() ? "" : " + ", names.at(static_cast<std::size_t>(instruction.function)),
             instruction.function == Function::activation ? text(instruction.activation) : "");
  }
  return list;
}

}  // namespace

std::string describe(const Graph& graph, const Node& node) {
  const bool rounds = node.outputs.back() != absent && is_integer(graph[node.outputs.back()].type);
  const char* rounding = rounds ? " + quantize" : "";
  if (const auto* linear = std::get_if<LinearOp>(&node.operation)) {
    return join(precision(linear->quantize), "linear", epilogue(node, linear->activation),
                rounding);
  }
  if (const auto* conv = std::get_if<ConvOp>(&node.operation)) {
    return join(precision(conv->spec.quantize), "conv", conv->epsilon ? " + batch_norm" : "",
                epilogue(node, conv->spec.activation));
  }
  if (const auto* convs = std::get_if<SeparableConvs>(&node.operation)) {
    const auto& quantized =
        std::ranges::max(convs->parts, {}, [](const ConvOp& op) { return op.spec.quantize; });
    return join(precision(quantized.spec.quantize), "conv x", convs->parts.size(),
                epilogue(node, convs->parts.back().spec.activation));
  }
  if (const auto* linears = std::get_if<MergedLinears>(&node.operation)) {
    return join(precision(linears->parts[0].quantize), "linear x", node.outputs.size());
  }
  if (node.is<ChainSpec>()) return functions(node.as<ChainSpec>());
  if (node.is<NormSpec>()) {
    return join(node.as<NormSpec>().centres ? "layer_norm" : "rms_norm", rounding);
  }
  if (node.is<ReductionSpec>()) return node.as<ReductionSpec>().averages ? "mean" : "sum";
  if (const auto* rnn = std::get_if<RnnOp>(&node.operation)) {
    return join(precision(rnn->spec.quantize), rnn->spec.cell);
  }
  return node.is<Reshape>() ? "copy" : name_of(node.operation);
}

}  // namespace treadle::graph
