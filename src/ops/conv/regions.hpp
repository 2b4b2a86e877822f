// Sorts the outputs of a phase into regions that need the same taps, so that the edges of an image
// can leave out those that fall on padding.
#pragma once

#include <span>

#include "ops/conv/patch.hpp"

namespace treadle {

struct Region {
  bool needs(const Coordinates& tap) const {
    for (int axis = 1; axis < pixel_axes; ++axis) {
      if (tap[axis] < taps[axis].begin || tap[axis] >= taps[axis].end) return false;
    }
    return true;
  }

  Range rows;  ///< Among the places.
  std::array<Range, pixel_axes> taps;
};

/// Writes a place for each output, and at most as many regions. Edges that would leave a register
/// tile of `tile_rows` mostly empty are joined to their neighbours, and take the taps of both.
/// With `whole_lines`, every region takes all the taps of the last axis.
std::span<const Region> find_regions(const Windows& windows, const Coordinates& input_size,
                                     const Patch& patch, const Image& sums, Index tile_rows,
                                     bool whole_lines, RowPlace* places, Region* regions);

}  // namespace treadle
