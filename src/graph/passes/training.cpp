// The passes for the two graphs of a training step, where more than one node reads a result.
#include <algorithm>
#include <span>

#include "base/types.hpp"
#include "graph/definition.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/reads.hpp"

namespace treadle::graph {
namespace {

/// The norm that makes `value` for the current node alone, if it can still move here.
const Node* fusable_norm(const Graph& graph, const Rewriter& rewriter, const Node& node,
                         Value value) {
  const Node* norm = rewriter.single_use_producer<TrainingNorm>(value);
  if (norm == nullptr || norm->output() != value || graph[value] != graph[node.output()] ||
      norm->as<TrainingNorm>().spec.activation != Activation{}) {
    return nullptr;
  }
  const auto was_read = [&](Value output) { return rewriter.was_read(output); };
  return std::ranges::any_of(norm->outputs, was_read) ? nullptr : norm;
}

/// Makes `node` do what `earlier` does, and give its other outputs too.
void take_over_all(const Graph& graph, Rewriter& rewriter, Node& node, const Node& earlier) {
  take_over(node, earlier);
  for (const Value output : std::span(earlier.outputs).subspan(1)) {
    node.outputs.push_back(output == absent ? absent : rewriter.add_value(graph[output]));
    if (output != absent) rewriter.replace(output, node.outputs.back());
  }
}

void fuse_into_norm(const Graph& graph, Rewriter& rewriter, Node& node) {
  if (const Instruction* instruction = lone_instruction(&node, Function::activation)) {
    const Activation activation = instruction->activation;
    if (const Node* norm = fusable_norm(graph, rewriter, node, node.inputs[0])) {
      take_over_all(graph, rewriter, node, *norm);
      node.as<TrainingNorm>().spec.activation = activation;
    }
  } else if (lone_instruction(&node, Function::add) != nullptr) {
    for (const std::size_t place : {0, 1}) {
      const Node* norm = fusable_norm(graph, rewriter, node, node.inputs[place]);
      const Value residual = node.inputs[1 - place];
      if (norm == nullptr || norm->input(slot::residual) != absent || residual == norm->output() ||
          graph[residual] != graph[node.output()]) {
        continue;
      }
      take_over_all(graph, rewriter, node, *norm);
      return node.set_input(slot::residual, residual);
    }
  }
}

/// Whether that is the result of the norm whose gradient `node` takes.
bool repeats_norm(const Node* producer, const Node& node) {
  using enum NormGradient::Input;
  return producer != nullptr && producer->as<BatchNorm>().has_inverse_deviation &&
         producer->input(0) == node.input(input) && producer->input(1) == node.input(mean) &&
         producer->input(2) == node.input(inverse_deviation) &&
         producer->input(3) == node.input(weight);
}

void fuse_into_norm_gradient(const Graph& graph, Rewriter& rewriter, Node& node) {
  using enum NormGradient::Input;
  const Value gradient = node.inputs[incoming];
  const Node* chain = rewriter.made_by<ChainSpec>(gradient);
  const Instruction* instruction = lone_instruction(chain, Function::activation_gradient);
  const auto is_whole = [&](Value value) { return graph[value].shape == graph[gradient].shape; };
  if (instruction == nullptr || rewriter.was_read(gradient) ||
      !std::ranges::all_of(chain->inputs, is_whole)) {
    return;
  }
  node.as<NormGradient>().spec.activation = instruction->activation;
  node.inputs[incoming] = chain->inputs[0];
  if (const Node* norm = rewriter.made_by<BatchNorm>(chain->inputs[1]); repeats_norm(norm, node)) {
    node.inputs[bias] = norm->input(4);
  } else {
    node.set_input(preactivation, chain->inputs[1]);
  }
  node.outputs.push_back(rewriter.add_value(graph[gradient]));
  rewriter.replace(gradient, node.outputs.back());
}

bool is_fusable_product(const Graph& graph, const Node& linear) {
  const auto& op = linear.as<LinearOp>();
  return op.activation == Activation{} && op.quantize == Quantize::none && !op.blocks &&
         is_float(graph[linear.output()].type);
}

}  // namespace

void fuse_training_norms(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    (node.is<NormGradient>() ? fuse_into_norm_gradient : fuse_into_norm)(graph, rewriter, node);
  });
}

void fuse_training_activations(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    const Instruction* forward = lone_instruction(&node, Function::activation);
    const Instruction* backward = lone_instruction(&node, Function::activation_gradient);
    if (forward == nullptr && backward == nullptr) return;
    const Node* reshape = rewriter.single_use_producer<Reshape>(node.inputs[0]);
    const Value product = reshape != nullptr ? reshape->inputs[0] : node.inputs[0];
    const Node* found = forward != nullptr ? rewriter.saved_single_use_producer<LinearOp>(product)
                                           : rewriter.single_use_producer<LinearOp>(product);
    const auto is_like_result = [&](Value value) { return graph[value] == graph[node.output()]; };
    if (found == nullptr || !is_fusable_product(graph, *found) || node.input(1) == node.inputs[0] ||
        !std::ranges::all_of(node.inputs, is_like_result)) {
      return;
    }
    Node linear = *found;
    const Tensor rows = graph[linear.output()];
    linear.as<LinearOp>().activation = (forward != nullptr ? forward : backward)->activation;
    linear.outputs = {rewriter.add_value(rows)};
    if (forward != nullptr) {
      linear.outputs.push_back(rewriter.add_value(rows));
      rewriter.replace(product, linear.outputs[1]);
    } else {
      linear.as<LinearOp>().differentiates = true;
      linear.set_input(slot::preactivation, rewriter.reshaped(node.inputs[1], rows.shape));
    }
    rewriter.add(linear);
    node.operation = Reshape{};
    node.inputs = {linear.output()};
  });
}

void drop_unread_outputs(Graph& graph) {
  const Reads reads(graph);
  for (Node& node : graph.nodes) {
    if (!definition_of(node).has_optional_outputs) continue;
    for (Value& output : std::span(node.outputs).subspan(1)) {
      if (output != absent && !reads.is_read(output) &&
          std::ranges::count(graph.outputs, output) == 0) {
        output = absent;
      }
    }
  }
}

}  // namespace treadle::graph
