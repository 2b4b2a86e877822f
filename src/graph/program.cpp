#include "graph/program.hpp"

#include <atomic>

#include "graph/kept_run.hpp"
#include "graph/labelled.hpp"
#include "graph/passes/passes.hpp"

#include "runtime/kept_memory.hpp"

namespace treadle::graph {
namespace {

constinit KeptMemory kept_arenas;
constinit KeptMemory kept_scratch;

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

Plan Program::plan(const Arguments& arguments) const {
  return {graph(), compiled_->reads, arguments};
}

const Layer& Program::layer(const Node& node) const {
  return compiled_->layers[&node - graph().nodes.data()];
}

namespace {

template <class Body>
auto with_kept_memory(const Program& program, const Arguments& arguments, Context context,
                      KeptRun* kept, const Body& body) {
  KeptRun own;
  std::optional<KeptMemory::Loan> arena;
  const Run& run = (kept != nullptr ? *kept : own)
                       .bind(program, arguments, worker_count(context), [&](Index bytes) {
                         return arena.emplace(kept_arenas, bytes).memory().data();
                       });
  const KeptMemory::Loan scratch(kept_scratch, run.scratch_bytes());
  context.scratch = scratch.memory();
  return body(run, context);
}

}  // namespace

void Program::run(const Arguments& arguments, const Context& context,
                  const Interruption& interruption, KeptRun* kept) const {
  with_kept_memory(*this, arguments, context, kept,
                   [&](const Run& run, const Context& with_scratch) {
                     run.execute(with_scratch, interruption);
                   });
}

std::vector<StepTime> Program::profile(const Arguments& arguments, const Context& context,
                                       const Interruption& interruption) const {
  return with_kept_memory(*this, arguments, context, nullptr,
                          [&](const Run& run, const Context& with_scratch) {
                            return run.profile(with_scratch, interruption);
                          });
}

void release_kept_memory() {
  kept_arenas.release();
  kept_scratch.release();
}

}  // namespace treadle::graph
