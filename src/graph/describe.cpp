#include "graph/describe.hpp"

#include <array>

#include "base/fail.hpp"

namespace treadle::graph {
namespace {

std::string epilogue(const Node& node, const Activation& activation) {
  return join(node.input(slot::residual) != absent ? " + residual" : "",
              activation != Activation{} ? join(" + ", activation) : "");
}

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

std::string describe(const Node& node) {
  if (const auto* linear = std::get_if<LinearOp>(&node.operation)) {
    return "linear" + epilogue(node, linear->activation);
  }
  if (const auto* conv = std::get_if<ConvOp>(&node.operation)) {
    return join("conv", conv->epsilon ? " + batch_norm" : "",
                epilogue(node, conv->spec.activation));
  }
  if (const auto* convs = std::get_if<SeparableConvs>(&node.operation)) {
    return join("conv x", convs->parts.size(), epilogue(node, convs->parts.back().spec.activation));
  }
  if (node.is<MergedLinears>()) return join("linear x", node.outputs.size());
  if (node.is<ChainSpec>()) return functions(node.as<ChainSpec>());
  if (node.is<NormSpec>()) return node.as<NormSpec>().centres ? "layer_norm" : "rms_norm";
  if (node.is<ReductionSpec>()) return node.as<ReductionSpec>().averages ? "mean" : "sum";
  if (node.is<RnnOp>()) return text(node.as<RnnOp>().spec.cell);
  return node.is<Reshape>() ? "copy" : name_of(node.operation);
}

}  // namespace treadle::graph
