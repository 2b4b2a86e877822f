#include "graph/program.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "graph/describe.hpp"
#include "graph/labelled.hpp"
#include "graph/passes/passes.hpp"
#include "graph/plan.hpp"
#include "graph/step.hpp"
#include "runtime/kept_memory.hpp"
#include "runtime/trace.hpp"

namespace treadle::graph {
namespace {

constinit KeptMemory kept_arenas;
constinit KeptMemory kept_scratch;

/// Everything that one run needs, checked before any of it starts.
class Run {
 public:
  Run(const Graph& graph, std::span<const Layer> layers, const Plan& plan,
      const Arguments& arguments, const Context& context)
      : arena_(kept_arenas, plan.arena_bytes()), context_(context) {
    std::byte* arena = arena_.memory().data();
    const int workers = worker_count(context);
    // Steps refer to their views, which must not move.
    std::size_t input_count = 0;
    std::size_t output_count = 0;
    for (const Node* node : plan.steps()) {
      input_count += node->inputs.size();
      output_count += node->outputs.size();
    }
    inputs_.reserve(input_count);
    outputs_.reserve(output_count);
    for (const Node* node : plan.steps()) {
      for (const Value input : node->inputs) inputs_.emplace_back(plan.view(input, arena));
      for (const Value output : node->outputs) outputs_.push_back(plan.view(output, arena));
      const Operands operands{std::span(inputs_).last(node->inputs.size()),
                              std::span(outputs_).last(node->outputs.size()), graph, arguments,
                              workers};
      const Layer& layer = layers[node - graph.nodes.data()];
      steps_.push_back(labelled(*node, [&] { return make_step(*node, layer, operands); }));
    }
    for (const std::size_t i : plan.copied_outputs()) {
      steps_.push_back(
          make_copy(plan.view(graph.outputs[i], arena), arguments.outputs[i], workers));
    }
  }

  const std::vector<std::unique_ptr<Step>>& steps() const { return steps_; }

  /// Each worker calls `after_step` with the number of each step, once that has ended.
  template <class Function>
  void execute(const Interruption& interruption, const Function& after_step) {
    const Trace trace;
    TeamNeeds needs;
    for (const auto& step : steps_) needs.include(step->needs());
    const KeptMemory::Loan scratch(kept_scratch, needs.scratch_bytes());
    context_.scratch = scratch.memory();
    InterruptionPoller poller(interruption);
    run_team(context_, needs, [&](Worker& worker) {
      for (std::size_t number = 0; number < steps_.size(); ++number) {
        if (number > 0 && poller.should_stop()) return worker.cancel_team();
        worker.upcoming = weights_after(number, worker);
        steps_[number]->run(worker);
        after_step(number);
      }
    });
    poller.rethrow_if_stopped();
    trace.finish("program run", "steps=", steps_.size(), " workers=", needs.workers);
  }

 private:
  /// A layer's first weights come from memory, with nothing to compute meanwhile, unless the layer
  /// before has fetched them. They last through a small step or two in between.
  PrefetchRange weights_after(std::size_t number, const Worker& worker) const {
    for (std::size_t next = number + 1; next < std::min(number + 4, steps_.size()); ++next) {
      if (const std::optional<PrefetchRange> weights = steps_[next]->first_weights(worker))
        return *weights;
    }
    return {};
  }

  KeptMemory::Loan arena_;
  Context context_;
  std::vector<ConstTensorView> inputs_;
  std::vector<TensorView> outputs_;
  std::vector<std::unique_ptr<Step>> steps_;
};

Graph after_passes(Graph graph, Program::Fusion fusion) {
  if (fusion == Program::Fusion::all) {
    optimize(graph);
  } else {
    expand_batch_norms(graph);
  }
  remove_unused_values(graph);
  return graph;
}

}  // namespace

/// Each Program has one, so that kept memory goes with the last of them.
class KeptMemoryUser {
 public:
  KeptMemoryUser() { ++count; }
  KeptMemoryUser(const KeptMemoryUser&) = delete;
  KeptMemoryUser& operator=(const KeptMemoryUser&) = delete;
  ~KeptMemoryUser() {
    if (--count == 0) release_kept_memory();
  }

 private:
  static inline constinit std::atomic<Index> count = 0;
};

struct Program::Compiled {
  explicit Compiled(Graph finished) : graph(std::move(finished)), reads(graph) {
    for (const Node& node : graph.nodes) {
      layers.push_back(labelled(node, [&] { return layer_of(graph, node); }));
    }
  }

  Graph graph;
  Reads reads;
  std::vector<Layer> layers;  ///< Of each node.
  KeptMemoryUser memory_user;
};

Program::Program(Graph graph, Fusion fusion)
    : compiled_(std::make_shared<const Compiled>(after_passes(std::move(graph), fusion))) {}

const Graph& Program::graph() const { return compiled_->graph; }

bool Program::reads(std::size_t input) const { return compiled_->reads.of_input.at(input); }

void Program::run(const Arguments& arguments, const Context& context,
                  const Interruption& interruption) const {
  const Plan plan(graph(), compiled_->reads, arguments);
  Run run(graph(), compiled_->layers, plan, arguments, context);
  run.execute(interruption, [](std::size_t) {});
}

std::vector<StepTime> Program::profile(const Arguments& arguments, const Context& context,
                                       const Interruption& interruption) const {
  const Plan plan(graph(), compiled_->reads, arguments);
  Run run(graph(), compiled_->layers, plan, arguments, context);
  // A step ends when the first worker leaves it.
  std::vector<std::atomic<double>> ends(run.steps().size());
  const auto start = std::chrono::steady_clock::now();
  run.execute(interruption, [&](std::size_t number) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    double unset = 0;
    ends[number].compare_exchange_strong(unset, elapsed.count());
  });

  std::vector<StepTime> times;
  for (const Node* node : plan.steps()) {
    times.push_back({node->label, describe(graph(), *node), {}, plan.shape(node->output())});
  }
  for (const std::size_t i : plan.copied_outputs()) {
    times.push_back({join("output ", i), "copy", {}, arguments.outputs[i].shape});
  }
  for (std::size_t number = 0; number < times.size(); ++number) {
    times[number].kernel = run.steps()[number]->kernel();
    times[number].seconds =
        std::max(0.0, ends[number] - (number > 0 ? ends[number - 1].load() : 0));
  }
  return times;
}

void release_kept_memory() {
  kept_arenas.release();
  kept_scratch.release();
}

}  // namespace treadle::graph
