#include "graph/run.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "graph/labelled.hpp"
#include "runtime/trace.hpp"

namespace treadle::graph {

Run::Run(const Program& program, const Plan& plan, const Arguments& arguments, std::byte* arena,
         int workers)
    : graph_(program.graph()) {
  // Steps refer to their views, which must not move.
  std::size_t input_count = 0;
  std::size_t output_count = plan.copied_outputs().size();
  for (const Node* node : plan.steps()) {
    input_count += node->inputs.size();
    output_count += node->outputs.size();
  }
  inputs_.reserve(input_count);
  outputs_.reserve(output_count);
  steps_.reserve(plan.steps().size() + plan.copied_outputs().size());
  for (const Node* node : plan.steps()) {
    for (const Value input : node->inputs) inputs_.emplace_back(plan.view(input, arena));
    for (const Value output : node->outputs) outputs_.push_back(plan.view(output, arena));
    const Operands operands{std::span(inputs_).last(node->inputs.size()),
                            std::span(outputs_).last(node->outputs.size()),
                            graph_,
                            arguments,
                            plan.sizes(),
                            program.layer(*node),
                            workers};
    steps_.push_back({labelled(*node, [&] { return make_step(*node, operands); }), node,
                      &operands.outputs[0].shape});
  }
  for (const std::size_t i : plan.copied_outputs()) {
    const TensorView& output = outputs_.emplace_back(arguments.outputs[i]);
    steps_.push_back({make_copy(plan.view(graph_.outputs[i], arena), output, workers), nullptr,
                      &output.shape, i});
  }
  for (const Bound& bound : steps_) needs_.include(bound.step->needs());
}

/// Each worker calls `after_step` with the number of each step, once that has ended.
template <class Function>
void Run::execute(const Context& context, const Interruption& interruption,
                  const Function& after_step) const {
  const Trace trace;
  InterruptionPoller poller(interruption);
  run_team(context, needs_, [&](Worker& worker) {
    for (std::size_t number = 0; number < steps_.size(); ++number) {
      if (number > 0 && poller.should_stop()) return worker.cancel_team();
      worker.upcoming = weights_after(number, worker);
      steps_[number].step->run(worker);
      after_step(number);
    }
  });
  // Every step is asked, so that none keeps a fault for the next run.
  std::exception_ptr first_fault;
  for (const Bound& bound : steps_) {
    try {
      if (bound.node != nullptr) labelled(*bound.node, [&] { bound.step->check(); });
    } catch (const Error&) {
      if (!first_fault) first_fault = std::current_exception();
    }
  }
  poller.rethrow_if_stopped();
  if (first_fault) std::rethrow_exception(first_fault);
  trace.finish("program run", "steps=", steps_.size(), " workers=", needs_.workers);
}

/// A layer's first weights come from memory, with nothing to compute meanwhile, unless the layer
/// before has fetched them. They last through a small step or two in between.
PrefetchRange Run::weights_after(std::size_t number, const Worker& worker) const {
  for (std::size_t next = number + 1; next < std::min(number + 4, steps_.size()); ++next) {
    if (const std::optional<PrefetchRange> weights = steps_[next].step->first_weights(worker))
      return *weights;
  }
  return {};
}

void Run::execute(const Context& context, const Interruption& interruption) const {
  execute(context, interruption, [](std::size_t) {});
}

std::vector<StepTime> Run::profile(const Context& context, const Interruption& interruption) const {
  // A step ends when the first worker leaves it.
  std::vector<std::atomic<double>> ends(steps_.size());
  const auto start = std::chrono::steady_clock::now();
  execute(context, interruption, [&](std::size_t number) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    double unset = 0;
    ends[number].compare_exchange_strong(unset, elapsed.count());
  });

  std::vector<StepTime> times;
  double previous = 0;
  for (const auto& [step, node, shape, output] : steps_) {
    const double end = ends[times.size()];
    times.push_back({node != nullptr ? node->label : join("output ", output),
                     node != nullptr ? describe(graph_, *node) : "copy", step->kernel(), *shape,
                     std::max(0.0, end - previous)});
    previous = end;
  }
  return times;
}

}  // namespace treadle::graph
