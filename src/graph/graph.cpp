#include "graph/graph.hpp"

#include <algorithm>
#include <numeric>

#include "base/checks.hpp"
#include "graph/definition.hpp"
#include "graph/rnn_operands.hpp"
#include "ops/pool/pool.hpp"

namespace treadle::graph {

void check_permutation(const Permute& permute, std::size_t rank) {
  std::vector<int> all(rank);
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(permute.axes, all)) {
    fail("permute has ", permute.axes.size(), " axes, expected each of the input's ", rank,
         " once");
  }
}

Value Graph::add_value(const Tensor& tensor) {
  if (tensor.type > last_type) fail("a value has type ", tensor.type, ", expected a DataType");
  if (tensor.shape.size() > Dims::max_rank) {
    fail("a value has ", tensor.shape.size(), " axes, expected at most ", Dims::max_rank);
  }
  // A copy first, since `tensor` may be one of the values.
  Tensor copy = tensor;
  values.push_back(std::move(copy));
  return static_cast<Value>(values.size() - 1);
}

Value Graph::add_input(const Tensor& tensor, bool frozen) {
  inputs.push_back({add_value(tensor), frozen});
  return inputs.back().value;
}

Value Graph::add(Operation operation, std::vector<Value> operands, const Tensor& result,
                 std::string label) {
  const Value output = add_value(result);
  add({std::move(operation), std::move(operands), {output}, std::move(label)});
  return output;
}

void Graph::add(Node node) {
  const Definition& definition = definition_of(node);
  const char* name = definition.name;
  const auto is_known = [&](Value value) { return index_of(value) < values.size(); };
  for (std::size_t i = 0; i < std::max(node.inputs.size(), definition.needed_inputs); ++i) {
    const bool may_be_absent = i >= definition.needed_inputs && !definition.takes_any_inputs;
    if (!is_known(node.input(i)) && !(node.input(i) == absent && may_be_absent)) {
      fail("input ", i, " of ", name, " is missing, expected a value of the graph");
    }
  }
  if (node.outputs.empty() || !is_known(node.output())) {
    fail("the output of ", name, " is missing, expected a value of the graph");
  }
  if (const auto* permute = std::get_if<Permute>(&node.operation)) {
    check_permutation(*permute, (*this)[node.inputs[0]].shape.size());
  }
  if (auto* conv = std::get_if<ConvOp>(&node.operation)) conv->spec = Conv(conv->spec).spec();
  if (auto* pool = std::get_if<PoolSpec>(&node.operation)) *pool = completed(*pool);
  if (const auto* rnn = std::get_if<RnnOp>(&node.operation)) {
    node.inputs.resize(first_rnn_weight + rnn_weight_count(Rnn(rnn->spec).spec()), absent);
  }
  nodes.push_back(std::move(node));
}

ChainSpec one_function(Function function) {
  Instruction instruction{.function = function};
  std::iota(instruction.arguments, instruction.arguments + argument_count(function), 0);
  return {{instruction}};
}

ChainSpec one_activation(const Activation& activation) {
  return {{{.function = Function::activation, .activation = activation}}};
}

ChainSpec one_constant(float value) {
  return {{{.function = Function::constant, .constant = value}}};
}

}  // namespace treadle::graph
