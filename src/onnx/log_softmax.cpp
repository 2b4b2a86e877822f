#include "onnx/log_softmax.hpp"

#include <algorithm>

#include "onnx/limits.hpp"
#include "onnx/operators.hpp"

namespace treadle::onnx {
namespace {

/// Of a ReduceSum that keeps it, and has no other.
std::optional<Index> summed_axis(const Script& script, const Statement& sum) {
  std::vector<Index> axes;
  for (const proto::Attribute& attribute : sum.attributes) {
    if (attribute.name == "keepdims" && attribute.integers != std::vector<Index>{1})
      return std::nullopt;
    if (attribute.name == "axes") axes = attribute.integers;
  }
  if (sum.inputs.size() > 1 && sum.inputs[1] != no_variable) {
    const std::optional<Constant>& given = script.constants[sum.inputs[1]];
    if (!given || given->layout.type != DataType::s64 || given->layout.shape != Dims{1})
      return std::nullopt;
    axes = {*static_cast<const Index*>(given->load().view.data)};
  }
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
}

}  // namespace

void recognise_log_softmax(Script& script) {
  std::vector<const Statement*> producers(script.constants.size());
  const auto input_of = [&](const Statement* reader, std::size_t index, std::string_view type) {
    const bool has_input =
        reader != nullptr && index < reader->inputs.size() && reader->inputs[index] != no_variable;
    const Statement* producer = has_input ? producers[reader->inputs[index]] : nullptr;
    return producer != nullptr && producer->op->name == type && !producer->inputs.empty() ? producer
                                                                                          : nullptr;
  };
  for (Statement& statement : script.statements) {
    if (statement.op == nullptr || statement.outputs.empty() || statement.outputs[0] == no_variable)
      continue;
    producers[statement.outputs[0]] = &statement;
    const Statement* sum = input_of(input_of(&statement, 1, "Log"), 0, "ReduceSum");
    const Statement* exp = input_of(sum, 0, "Exp");
    if (statement.op->name != "Sub" || exp == nullptr || exp->inputs[0] != statement.inputs[0])
      continue;
    if (const std::optional<Index> axis = summed_axis(script, *sum)) {
      statement = {find_operator("LogSoftmax"),
                   statement.label,
                   newest_opset,
                   {exp->inputs[0]},
                   statement.outputs};
      statement.attributes.emplace_back().name = "axis";
      statement.attributes[0].integers = {*axis};
    }
  }
}

}  // namespace treadle::onnx
