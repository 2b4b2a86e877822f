// The passes that make elementwise work one pass over memory.
#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace treadle::graph {
namespace {

/// Appends a chain's instructions, given the register of each of its inputs.
void append(const ChainSpec& chain, std::vector<std::size_t> registers, std::size_t input_count,
            std::vector<Instruction>& instructions) {
  for (Instruction instruction : chain.instructions) {
    for (int i = 0; i < argument_count(instruction.function); ++i) {
      instruction.arguments[i] = static_cast<std::uint8_t>(registers.at(instruction.arguments[i]));
    }
    registers.push_back(input_count + instructions.size());
    instructions.push_back(instruction);
  }
}

void round_result(Node& chain, Function rounding) {
  std::vector<Instruction>& instructions = chain.as<ChainSpec>().instructions;
  if (instructions.back().function == rounding) return;
  const auto result = static_cast<std::uint8_t>(chain.inputs.size() + instructions.size() - 1);
  instructions.push_back({.function = rounding, .arguments = {result}});
}

/// Has `outer` compute one of its inputs itself, unless the chain would be too long.
bool absorb(const Graph& graph, Node& outer, Node inner) {
  // A value in f16 keeps its rounding, since it may overflow or vanish there.
  if (graph[inner.output()].type == DataType::f16) round_result(inner, Function::round_to_f16);
  std::vector<Value> inputs;
  for (const Node* node : {&outer, &inner}) {
    for (const Value input : node->inputs) {
      if (input != inner.output() && std::ranges::count(inputs, input) == 0)
        inputs.push_back(input);
    }
  }
  const std::size_t inner_length = inner.as<ChainSpec>().instructions.size();
  if (inputs.size() > ChainSpec::max_inputs ||
      inner_length + outer.as<ChainSpec>().instructions.size() > ChainSpec::max_instructions) {
    return false;
  }
  ChainSpec chain;
  for (const Node* node : {&inner, &outer}) {
    std::vector<std::size_t> registers;
    registers.reserve(node->inputs.size());
    for (const Value input : node->inputs) {
      registers.push_back(input == inner.output()
                              ? inputs.size() + inner_length - 1
                              : std::ranges::find(inputs, input) - inputs.begin());
    }
    append(node->as<ChainSpec>(), registers, inputs.size(), chain.instructions);
  }
  outer.operation = std::move(chain);
  outer.inputs = std::move(inputs);
  return true;
}

}  // namespace

void expand_batch_norms(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (!node.is<BatchNorm>()) return;
    using enum Function;
    const Node norm = node;
    const Shape image = graph[norm.output()].shape;
    if (image.size() < 2) fail("batch_norm has ", image.size(), " axes, expected 2 or more");
    Shape channels(image.size() - 1, graph.sizes.constant(1));
    channels[0] = image[1];
    const auto operand = [&](std::size_t place, float otherwise) {
      return norm.input(place) == absent ? rewriter.add(one_constant(otherwise), {}, {})
                                         : rewriter.reshaped(norm.input(place), channels);
    };
    const auto apply = [&](Function function, std::vector<Value> arguments, const Shape& shape) {
      return rewriter.add(one_function(function), std::move(arguments), {DataType::f32, shape});
    };
    const auto deviation = [&] {
      const Value epsilon = rewriter.add(one_constant(norm.as<BatchNorm>().epsilon), {}, {});
      return apply(sqrt, {apply(add, {operand(2, 1), epsilon}, channels)}, channels);
    };
    const Value scale = norm.as<BatchNorm>().has_inverse_deviation
                            ? apply(multiply, {operand(3, 1), operand(2, 1)}, channels)
                            : apply(divide, {operand(3, 1), deviation()}, channels);
    const Value centred = apply(subtract, {norm.inputs[0], operand(1, 0)}, image);
    node.inputs = {apply(multiply, {centred, scale}, image), operand(4, 0)};
    node.operation = one_function(add);
  });
}

void fuse_chains(Graph& graph) {
  // A value that two nodes read has one reader once they are fused, so this repeats to a fixed
  // point.
  for (bool changed = true; std::exchange(changed, false);) {
    Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
      if (!node.is<ChainSpec>()) return;
      for (const Value input : std::vector(node.inputs)) {
        const Node* inner = rewriter.made_by<ChainSpec>(input);
        if (inner == nullptr || std::ranges::count(node.inputs, input) == 0) continue;
        // One that is broadcast would be computed many times over.
        const bool is_worthwhile = lone_instruction(inner, Function::constant) != nullptr ||
                                   (rewriter.single_use_producer<ChainSpec>(input) != nullptr &&
                                    graph[input].shape == graph[node.output()].shape);
        if (is_worthwhile && absorb(graph, node, *inner)) changed = true;
      }
    });
  }
}

}  // namespace treadle::graph
