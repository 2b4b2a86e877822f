// The tiles of a pass over data: boxes by groups by blocks of channels. If those are too few for
// the workers, the blocks are narrowed and each box is dealt out in shares. No sum depends on
// either.
//
// Workers that split the channels each read a part of the weights, but all of the pixels, and write
// to the same cache lines. So they split the pixels first, unless the weights are the larger.
#pragma once

#include "ops/conv/boxes.hpp"

namespace treadle {

class TileGrid {
 public:
  struct Tile {
    Index box_number;
    Box box;
    Box share;  ///< From the box's corner. It may be empty.
    Index group;
    Range channels;

    /// The share, from the image's corner.
    Box pixels() const { return share.moved_by(box.corner); }
  };

  /// A share has about `least_cells` of the boxes' cells or more, and a block `lanes` channels.
  TileGrid(const Boxes& boxes, Index groups, const ChannelBlocks& channels, int workers,
           Index least_cells, int lanes, bool has_light_weights = false);

  const Boxes& boxes() const { return boxes_; }
  Index groups() const { return groups_; }
  const ChannelBlocks& channels() const { return channels_; }

  Index count() const { return boxes_.count() * shares_ * groups_ * channels_.count(); }
  Tile at(Index index) const;

 private:
  void share_boxes(Index tiles_per_share, int workers, Index least_cells);

  Boxes boxes_;
  Index groups_;
  ChannelBlocks channels_;
  int share_axis_ = pixel_axes - 1;
  Index shares_ = 1;
};

}  // namespace treadle
