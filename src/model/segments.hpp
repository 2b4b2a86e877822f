// The programs of one model. Most models have one. If shapes or branches depend on data, a call
// goes down a tree of them, which grows as calls take new ways.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "graph/program.hpp"
#include "onnx/translation.hpp"

namespace treadle {

struct Segment;
/// The most recently used comes first.
using Alternatives = std::vector<std::shared_ptr<const Segment>>;

struct Segment {
  graph::Program program;
  graph::Guards guards;
  std::optional<onnx::Checkpoint> next;
  std::vector<onnx::Translation::Source> sources;

  /// Of the program. The call's own come first, and are left to fill in.
  std::vector<ConstTensorView> inputs = {};
  std::vector<std::shared_ptr<std::byte>> memory = {};  ///< Of the constants that it reads.
  std::vector<PackedWeights> packed = {};
  std::vector<std::optional<std::size_t>> pasts = {};  ///< As `find_pasts` gives them.

  mutable Alternatives successors = {};  ///< Guarded by the lock of `Segments`.
};

class Segments {
 public:
  Segments(const onnx::Script& script, const ModelOptions& options)
      : script_(script), options_(options) {}

  /// Each finds one whose guards these symbols pass, or else compiles it.
  std::shared_ptr<const Segment> first(std::span<const Dims> input_shapes,
                                       std::span<const Index> symbols, const Context& context);
  std::shared_ptr<const Segment> after(const Segment& previous, std::span<const Index> symbols,
                                       const Context& context);

 private:
  std::shared_ptr<const Segment> find(Alternatives& alternatives, const onnx::Checkpoint& from,
                                      std::span<const Index> symbols, const Context& context);
  std::shared_ptr<const Segment> compile(const onnx::Checkpoint& from,
                                         std::span<const Index> symbols, const Context& context);
  PackedWeights packed(const graph::Recipe& recipe,
                       const std::vector<const graph::Constant*>& sources, const Context& context);

  const onnx::Script& script_;
  ModelOptions options_;
  std::mutex mutex_;
  std::map<onnx::Signature, Alternatives> roots_;
  std::map<std::string, PackedWeights> packed_;  ///< By recipe and sources.
  Index compiled_ = 0;                           ///< Since the tree was last cleared.
};

}  // namespace treadle
