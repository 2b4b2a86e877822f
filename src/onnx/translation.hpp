// Turns a script into graphs, while it looks at one call.
//
// Sizes stay formulas, so a graph serves all calls that pass its guards. Where a shape or a branch
// depends on data, the graph ends. Once it has run, the values that it was asked for become further
// symbols, and the translation goes on with the next graph.
#pragma once

#include <optional>
#include <vector>

#include "graph/builder.hpp"
#include "onnx/script.hpp"

namespace treadle::onnx {

/// The symbol of each axis of each input. A call's symbols start with the sizes of all those axes,
/// and axes of one name and size share the first's.
using Signature = std::vector<std::vector<int>>;

Signature signature_of(const Script& script, std::span<const Dims> input_shapes);

/// Where a translation stands, and all that the rest of it needs.
struct Checkpoint {
  /// A variable that is still to be read. If it is neither constant nor formulas, it is a tensor of
  /// the call, and an input of the next graph.
  struct Live {
    Variable variable;
    graph::Tensor tensor;
    std::optional<graph::Constant> constant = {};
    std::optional<graph::Shape> formulas = {};
  };

  /// Before the first statement.
  Checkpoint(const Script& script, const Signature& signature);

  std::size_t statement = 0;
  graph::Sizes sizes;
  int symbol_count = 0;
  std::vector<Live> live;
  /// What this statement has asked for so far, in order.
  std::vector<graph::Shape> answers;
};

struct Translation {
  /// One of the tensors that the next graph takes.
  struct Source {
    bool is_output;  ///< Of this graph. Otherwise it passes one of its inputs on.
    std::size_t index;
  };

  graph::Builder::Result result;
  /// None if the graph's outputs are the model's. Otherwise its last output is s64 or f64, and
  /// gives one symbol for each integer, or two for the halves of each float.
  std::optional<Checkpoint> next = {};
  std::vector<Source> sources = {};
};

/// Throws Error, which names the node. It is Unsupported if other inputs would not mend it.
Translation translate(const Script& script, const Checkpoint& from, std::span<const Index> symbols,
                      const ModelOptions& options, const Context& context);

/// Those of the last output of a graph that has a next.
void append_symbols(const ConstTensorView& values, std::vector<Index>& symbols);

}  // namespace treadle::onnx
