// What Winograd must leave to the definition's own sums. Its transforms mix a whole tile, so the
// error of each result follows the largest value in the tile, not the terms of that result.
#pragma once

#include <array>
#include <cstdint>

#include "ops/conv/filter.hpp"
#include "ops/conv/winograd_tiles.hpp"

namespace treadle {

/// The tiles of a box that trip the guard in one group: those whose largest input is not finite,
/// could overflow, or dwarfs the whole window of one of their outputs. `windows` is the map of what
/// the box reads, widened by the kernel.
TileSet tripped_tiles(const WinogradTiles& tiles, const Coordinates& size,
                      const MagnitudeMap& windows, Index group);

/// The same for a box of the weight gradient: whether the product of some tile's largest factors
/// dwarfs all the terms that one of the taps has in and beside that tile.
bool trips_weight_gradient(const WinogradTiles& tiles, const Coordinates& kernel,
                           const Coordinates& size, const MagnitudeMap& inputs,
                           const MagnitudeMap& outputs);

/// Looks for filters whose sums people expect to be exact: counts, boxes and masks. A filter is the
/// weights of one output. One that is all zeros gives exact sums in any case.
class FilterInspection {
 public:
  explicit FilterInspection(const Correlation& correlation) : correlation_(correlation) {}

  /// Takes the `FilterPieces` of a block of outputs in their order. Returns whether it has found
  /// such a filter, or a weight that is not finite or could overflow.
  bool finds_fault(Range inputs, Range outputs, const Image& piece);

 private:
  struct Traits {
    std::uint64_t used_taps = 0;  ///< A bit for each.
    bool has_fraction = false;
    bool varies = false;  ///< Between the taps of some input.
  };

  bool is_ordinary(const Traits& traits) const;
  void count_gaps(Range inputs, Index outputs, const Image& piece);
  bool is_in_range(Index inputs, Index outputs, const Image& piece) const;

  const Correlation& correlation_;
  std::array<Traits, FilterPieces::piece_outputs> traits_;
  /// For each filter, the inputs whose first or last tap is zero.
  std::array<std::int32_t, FilterPieces::piece_outputs> gaps_{};
};

}  // namespace treadle
