// The tiles that trip Winograd's guard, by the definition: the contraction kernel on the direct
// algorithm's weights, with a row for each of their pixels. All the tripped tiles of a box share
// one product, and no sum depends on which others those are.
#pragma once

#include <atomic>
#include <cstdint>

#include "ops/conv/direct.hpp"
#include "ops/conv/winograd_tiles.hpp"

namespace treadle {

/// The direct algorithm's weights in one call. Plain ones are packed by the first worker that needs
/// them, since most calls never do.
class FallbackWeights {
 public:
  /// `plain` is null if `data` holds them already.
  FallbackWeights(const DirectWeights& format, const Filter* plain)
      : format_(format), plain_(plain), state_(plain != nullptr ? State::plain : State::packed) {}

  const DirectWeights& format() const { return format_; }
  /// From within a tile. It may use the start of the worker's scratch.
  void pack_once(const Worker& worker, std::byte* data) const;

 private:
  enum class State : std::uint8_t { plain, packing, packed };

  const DirectWeights& format_;
  const Filter* plain_;
  mutable std::atomic<State> state_;
};

/// Some tiles of a box, for some outputs of one group. It uses the start of the worker's scratch.
struct Fallback {
  /// For boxes of up to this size.
  static Index scratch_bytes(const DirectWeights& format, const Coordinates& size);

  /// Writes the sums of those tiles, with the bias.
  void run(const Worker& worker) const;

  const FallbackWeights& weights;
  const DataPass& pass;
  const Coordinates& input_size;
  const WinogradTiles& tiles;
  const Box& box;
  const TileSet& tripped;
  Index group;
  Range outputs;
  Image sums;  ///< From the box's corner and the first of those outputs.
};

}  // namespace treadle
