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
  /// After a run, throws Error if its input's values were at fault.
  virtual void check() const = 0;
};

/// A call needs only `needs` and `run`.
template <class Call>
class StepOf final : public Step {
 public:
  template <class... Parameters>
  explicit StepOf(const Parameters&... parameters) : call_(parameters...) {}

  TeamNeeds needs() const override { return call_.needs(); }
  void run(Worker& worker) const override { call_.run(worker); }

  std::optional<PrefetchRange> first_weights(const Worker& worker) const override {
    if constexpr (requires { call_.first_weights(worker); }) return call_.first_weights(worker);
    return std::nullopt;
  }

  std::string kernel() const override {
    if constexpr (requires { call_.kernel(); }) return call_.kernel();
    return "vector";
  }

  void check() const override {
    if constexpr (requires { call_.check(); }) call_.check();
  }

 private:
  Call call_;
};

using StepPtr = std::unique_ptr<Step>;

template <class Call, class... Parameters>
StepPtr make(const Parameters&... parameters) {
  return std::make_unique<StepOf<Call>>(parameters...);
}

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
  /// The step of a call whose last parameters are its one output and the workers.
  template <class Call, class... Parameters>
  StepPtr call(const Parameters&... parameters) const {
    return make<Call>(parameters..., outputs[0], workers);
  }

  std::span<const ConstTensorView> inputs;
  std::span<const TensorView> outputs;
  const Graph& graph;
  const Arguments& arguments;
  const Sizes::Values& sizes;
  const Layer& layer;
  int workers;
};

StepPtr make_copy(const ConstTensorView& input, const TensorView& output, int workers);

}  // namespace treadle::graph
