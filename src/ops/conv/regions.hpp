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

class Regions {
 public:
  /// Edges that would leave a register tile of `tile_rows` mostly empty are joined to their
  /// neighbours, and take the taps of both. With `whole_lines`, or for a wide filter on small
  /// images, so are all those of the last axis.
  Regions(const Windows& windows, const Coordinates& input_size, Index tile_rows, bool whole_lines);

  /// Whether some output takes a tap that falls on padding, which only a copy can supply.
  bool read_padding() const { return read_padding_; }

  /// The taps along an axis that any output takes.
  Range taps(int axis) const;

  /// Writes a place for each output in that share of the box, and at most as many regions.
  std::span<const Region> write(const Patch& patch, const Box& share, const Image& sums,
                                RowPlace* places, Region* regions) const;

 private:
  static constexpr Index most_segments = 32;

  struct Segment {
    Range outputs;
    Range taps;
  };

  void cut_axis(int axis, Index input_size, Index shortest);

  const Windows& windows_;
  Segment segments_[pixel_axes][most_segments];
  Coordinates counts_{};
  bool read_padding_ = false;
};

}  // namespace treadle
