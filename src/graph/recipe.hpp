#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ops/linear/block_format.hpp"
#include "treadle/conv.hpp"
#include "treadle/linear.hpp"
#include "treadle/rnn.hpp"

namespace treadle::graph {

/// How to make one node's packed weights from the graph's inputs. The caller keeps the result, so
/// that a Program holds no weights, and Programs can share them.
struct Recipe {
  /// Equal keys and equal sources give equal bytes, in any graph.
  std::string key() const;

  /// What the layer took, which may be wider than what its spec asked for.
  Quantize quantize() const;

  /// `tensors` has a view for each of `sources`.
  PackedWeights pack(std::span<const ConstTensorView> tensors, const Context& context = {}) const;

  std::variant<Linear, Conv, Rnn> layer;
  /// Places in `Graph::inputs`, or none for an absent tensor. The first is always there.
  std::vector<std::optional<std::size_t>> sources;
  bool transposed = false;            ///< A Linear's weight is stored as [in, out].
  std::optional<float> epsilon = {};  ///< A batch norm's tensors follow a Conv's weight and bias.
  bool rounds_to_f16 = false;         ///< The weights, before the norm is folded into them.
  std::optional<BlockFormat> blocks = {};  ///< Its scales and zero points follow a Linear's bias.
};

}  // namespace treadle::graph
