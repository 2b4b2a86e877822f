#include "graph/run.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "graph/labelled.hpp"
#include "runtime/trace.hpp"

namespace treadle::graph {
namespace {

/// A step that was bound in an earlier call has left the cache since.
constexpr std::size_t steps_ahead = 4;

void prefetch_step(const Step& step) {
  constexpr Index usual_bytes = 8 * cache_line_bytes;
  for (Index offset = 0; offset < usual_bytes; offset += cache_line_bytes) {
    prefetch_to_l2(as_bytes(&step) + offset);
  }
}

}  // namespace

Run::Run(const Program& program, const Plan& plan, const Arguments& arguments, std::byte* arena,
         int workers)
    : graph_(program.graph()), arena_(arena), workers_(workers) {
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
  const auto add = [&](const Node* node, std::size_t inputs, std::size_t outputs,
                       std::size_t output) {
    inputs_.resize(inputs_.size() + inputs);
    outputs_.resize(outputs_.size() + outputs);
    if (node == nullptr || (node->is<ConvOp>() && !node->as<ConvOp>().packed)) {
      always_bound_.push_back(steps_.size());
    }
    steps_.push_back({nullptr, node, std::span(inputs_).last(inputs),
                      std::span(outputs_).last(outputs), output});
    bind(steps_.back(), program, plan, arguments);
  };
  for (const Node* node : plan.steps()) add(node, node->inputs.size(), node->outputs.size(), 0);
  for (const std::size_t output : plan.copied_outputs()) add(nullptr, 0, 1, output);
}

void Run::update(const Program& program, const Plan& plan, const Arguments& arguments,
                 std::span<const std::size_t> steps) {
  for (const std::span<const std::size_t> numbers : {steps, {always_bound_}}) {
    for (const std::size_t number : numbers) bind(steps_[number], program, plan, arguments);
  }
}

void Run::bind(Bound& bound, const Program& program, const Plan& plan, const Arguments& arguments) {
  if (const Node* node = bound.node) {
    const auto view = [&](Value value) { return plan.view(value, arena_); };
    std::ranges::transform(node->inputs, bound.inputs.begin(), view);
    std::ranges::transform(node->outputs, bound.outputs.begin(), view);
    const Operands operands{bound.inputs, bound.outputs,        graph_,  arguments,
                            plan.sizes(), program.layer(*node), workers_};
    bound.step = labelled(*node, [&] { return make_step(*node, operands); });
  } else {
    bound.outputs[0] = arguments.outputs[bound.output];
    bound.step =
        make_copy(plan.view(graph_.outputs[bound.output], arena_), bound.outputs[0], workers_);
  }
  needs_.include(bound.step->needs());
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
      if (number + steps_ahead < steps_.size()) prefetch_step(*steps_[number + steps_ahead].step);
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
  for (const auto& [step, node, inputs, outputs, output] : steps_) {
    const double end = ends[times.size()];
    times.push_back({node != nullptr ? node->label : join("output ", output),
                     node != nullptr ? describe(graph_, *node) : "copy", step->kernel(),
                     outputs[0].shape, std::max(0.0, end - previous)});
    previous = end;
  }
  return times;
}

}  // namespace treadle::graph
