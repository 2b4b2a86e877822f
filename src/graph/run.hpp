#pragma once

#include <vector>

#include "graph/plan.hpp"
#include "graph/step.hpp"

namespace treadle::graph {

/// A plan's steps, checked and bound to addresses. It may be executed again and again, on whatever
/// values are there, unless it has a convolution that takes Winograd on plain weights. The program,
/// the packed weights and all memory must be there whenever it is.
class Run {
 public:
  Run(const Program& program, const Plan& plan, const Arguments& arguments, std::byte* arena,
      int workers);

  /// Binds those steps again, after the plan's `update`. The weights, the arena and the workers are
  /// the same.
  void update(const Program& program, const Plan& plan, const Arguments& arguments,
              std::span<const std::size_t> steps);

  std::byte* arena() const { return arena_; }
  int workers() const { return workers_; }
  Index scratch_bytes() const { return needs_.scratch_bytes(); }

  /// Both take that much scratch in the context. Executing allocates nothing.
  void execute(const Context& context, const Interruption& interruption) const;
  std::vector<StepTime> profile(const Context& context, const Interruption& interruption) const;

 private:
  struct Bound {
    StepPtr step;
    const Node* node;  ///< Null for the copy of an output.
    std::span<ConstTensorView> inputs;
    std::span<TensorView> outputs;
    std::size_t output = 0;
  };

  void bind(Bound& bound, const Program& program, const Plan& plan, const Arguments& arguments);

  template <class Function>
  void execute(const Context& context, const Interruption& interruption,
               const Function& after_step) const;
  PrefetchRange weights_after(std::size_t number, const Worker& worker) const;

  const Graph& graph_;
  std::byte* arena_;
  int workers_;
  std::vector<std::size_t> always_bound_;  ///< The steps that every update binds again.
  std::vector<ConstTensorView> inputs_;
  std::vector<TensorView> outputs_;
  std::vector<Bound> steps_;
  TeamNeeds needs_;
};

}  // namespace treadle::graph
