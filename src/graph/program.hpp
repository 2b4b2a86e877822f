// A compiled graph. It is immutable and holds no weights, threads or scratch, so any number of
// threads and model instances can share it. A run forks once.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "graph/interruption.hpp"
#include "treadle/model.hpp"

namespace treadle::graph {

/// The caller's side of a run. Tensors may have any strides, and outputs must overlap nothing,
/// but that one may begin at the input that it continues.
struct Arguments {
  std::span<const Index> symbols = {};
  std::span<const ConstTensorView> inputs = {};  ///< Those that it does not read may be not given.
  std::span<const PackedWeights> packed = {};    ///< One for each of the graph's recipes.
  std::span<const TensorView> outputs = {};
};

class KeptRun;
class Plan;

/// The operator of a node that has one. Constructing it takes the cache's lock, so it is done once.
using Layer = std::variant<std::monostate, Conv, Rnn>;

class Program {
 public:
  enum class Fusion : std::uint8_t { all, none };

  /// Throws Error on a spec that its operator refuses.
  explicit Program(Graph graph, Fusion fusion = Fusion::all);

  /// As the passes left it. Its sizes, inputs and the number and tensors of its outputs stand.
  const Graph& graph() const;

  /// Whether a run reads that input, rather than only its packed form.
  bool reads(std::size_t input) const;

  /// Throws Error before anything is written. An interruption leaves the outputs unfinished. The
  /// context's scratch is not used.
  void run(const Arguments& arguments, const Context& context = {},
           const Interruption& interruption = {}, KeptRun* kept = nullptr) const;
  /// The same, and times each step.
  std::vector<StepTime> profile(const Arguments& arguments, const Context& context = {},
                                const Interruption& interruption = {}) const;

  /// For a `KeptRun`.
  Plan plan(const Arguments& arguments) const;
  const Layer& layer(const Node& node) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

/// Runs share their arenas and scratch, and keep them for the next. This frees those not in use,
/// as does the end of the last Program.
void release_kept_memory();

}  // namespace treadle::graph
