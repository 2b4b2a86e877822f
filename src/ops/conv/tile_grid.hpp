// The tiles of a pass over data: boxes by groups by blocks of channels. If those are too few for
// the workers, each box is dealt out in shares, and then the blocks are narrowed. No sum depends on
// either.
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
           Index least_cells, int lanes);

  const Boxes& boxes() const { return boxes_; }
  const ChannelBlocks& channels() const { return channels_; }

  Index count() const { return boxes_.count() * shares_ * groups_ * channels_.count(); }
  Tile at(Index index) const;

 private:
  Boxes boxes_;
  Index groups_;
  ChannelBlocks channels_;
  int share_axis_ = pixel_axes - 1;
  Index shares_ = 1;
};

}  // namespace treadle
