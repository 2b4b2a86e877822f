// Weights that a file has rounded to 4 bits, block by block along the depth.
#pragma once

#include "treadle/linear.hpp"

namespace treadle {

/// A weight is (nibble - zero point) * scale, and keeps that value. The tensors are
///
///   weight       u8 [out, blocks * depth / 2], with the earlier nibble in the lower half of a byte
///   scales       [out, blocks]
///   zero_points  u8 [out, ceil(blocks / 2)], as nibbles too. They are 8 if absent
struct BlockFormat {
  /// Whether the kernels take blocks of that depth.
  static bool serves(Index depth);

  /// Only `pack` can make its weights.
  Linear linear(Index inputs, Index outputs) const;
  PackedWeights pack(const Linear& layer, const Weights& weights, const Context& context) const;

  Index depth = 0;
  bool rounds_input = false;  ///< To 8 bits, with a scale for each `scale_block` depths of a row.
};

}  // namespace treadle
