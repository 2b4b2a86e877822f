#pragma once

#include <vector>

#include "graph/plan.hpp"
#include "graph/step.hpp"

namespace treadle::graph {

/// A plan's steps, checked and bound to addresses. It may be executed again and again, on whatever
/// values are there, unless it has a convolution that takes Winograd on plain weights. The program,
/// the packed weights and all memory must outlive it.
class Run {
 public:
  Run(const Program& program, const Plan& plan, const Arguments& arguments, std::byte* arena,
      int workers);

  Index scratch_bytes() const { return needs_.scratch_bytes(); }

  /// Both take that much scratch in the context. Executing allocates nothing.
  void execute(const Context& context, const Interruption& interruption) const;
  std::vector<StepTime> profile(const Context& context, const Interruption& interruption) const;

 private:
  struct Bound {
    Made step;
    const Node* node;  ///< Null for the copy of an output.
    const Dims* shape;
    std::size_t output = 0;
  };

  template <class Function>
  void execute(const Context& context, const Interruption& interruption,
               const Function& after_step) const;
  PrefetchRange weights_after(std::size_t number, const Worker& worker) const;

  const Graph& graph_;
  std::vector<ConstTensorView> inputs_;
  std::vector<TensorView> outputs_;
  std::vector<Bound> steps_;
  TeamNeeds needs_;
};

}  // namespace treadle::graph
