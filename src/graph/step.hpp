// A step is a node's call of its operator, checked and planned for one run.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "graph/program.hpp"
#include "runtime/team.hpp"

namespace treadle::graph {

class Step {
 public:
  virtual ~Step() = default;

  virtual TeamNeeds needs() const = 0;
  virtual std::string kernel() const = 0;
  /// None if it has no weights, and empty if it cannot tell.
  virtual std::optional<PrefetchRange> first_weights(const Worker& worker) const = 0;
  virtual void run(Worker& worker) const = 0;
};

/// The operator of a node that has one. Constructing it takes the cache's lock, so it is done once.
using Layer = std::variant<std::monostate, Conv, Rnn>;

Layer layer_of(const Graph& graph, const Node& node);

/// All of it must outlive the step.
struct Operands {
  const ConstTensorView& input(std::size_t index) const {
    static const ConstTensorView not_given;
    return index < inputs.size() ? inputs[index] : not_given;
  }
  TensorView output(std::size_t index) const {
    return index < outputs.size() ? outputs[index] : TensorView{};
  }

  std::span<const ConstTensorView> inputs;
  std::span<const TensorView> outputs;
  const Graph& graph;
  const Arguments& arguments;
  int workers;
};

std::unique_ptr<Step> make_step(const Node& node, const Layer& layer, const Operands& operands);
std::unique_ptr<Step> make_copy(const ConstTensorView& input, const TensorView& output,
                                int workers);

}  // namespace treadle::graph
