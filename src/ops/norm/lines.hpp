// Cuts up tensors that are summed along some axes. A line is all the elements of one sum.
//
// A strip is a block of lines, and a tile is one part of a strip's length, which it visits in
// pieces short enough to add in f32. Vectors run along the lines or across them, whichever is
// contiguous. The cuts of a line follow from the shape, strides and types alone, so sums are the
// same with any number of workers.
#pragma once

#include "kernels/norm_blocks.hpp"
#include "ops/buffers.hpp"
#include "ops/norm/tensor_block.hpp"
#include "runtime/team.hpp"

namespace treadle {

class Lines {
 public:
  static constexpr Index widest_strip = ChannelBlock::most_channels;
  /// Strips are cut into parts until there are so many tiles, or those would be too short.
  static constexpr Index enough_tiles = 64;

  struct Options {
    Staging staging;
    /// Across lines, its kernels cut their own chains of additions and fetch ahead.
    bool takes_long_pieces = false;
    Index group = 1;  ///< So many lines stay in one strip, if they fit.
  };

  struct Tile {
    Index part;
    Index first_line;  ///< Lines are numbered along `inner` first.
    Index lines;
    AxisSteps offsets;
  };

  Lines() = default;
  /// There is a line for each position of `inner` and `outer`.
  Lines(std::span<const Argument> tensors, const SharedAxis& inner, const SharedAxes& outer,
        SharedAxes summed, const Options& options, int workers);

  /// The most `worker_bytes`.
  static Index scratch_bound(int buffers);

  Index count() const { return inner_.size * outer_.positions(); }
  Index length() const { return along_.size * summed_.positions(); }
  Index strips() const { return blocks_ * outer_.positions(); }
  Index parts() const { return parts_; }
  Index tiles() const { return strips() * parts_; }
  /// If so, a line is a column of each piece, and otherwise a row.
  bool runs_across() const { return runs_across_; }
  bool keeps_groups() const { return keeps_groups_; }
  const TeamNeeds& needs() const { return needs_; }

  Tile tile(Index strip, Index part) const;
  Range pieces(Index part) const;
  /// How many of each line's elements lie in that part.
  Index length_of(Index part) const;
  TensorBlock piece(const Tile& tile, Index number) const;
  /// A tensor where each of the tile's lines begins, as one row.
  Matrix starts(const Tile& tile, int tensor) const;
  Matrix spare(const Worker& worker, int which) const {
    return staged_.in(worker.own_scratch(), which);
  }

 private:
  void cut(const Options& options, bool is_staged);
  void set_strips(Index width, const Options& options);

  TensorBlock whole_;
  SharedAxis inner_;
  SharedAxes outer_;
  SharedAxis along_;
  SharedAxes summed_;  ///< But for `along_`.
  bool runs_across_ = false;
  bool keeps_groups_ = false;
  Index block_ = 1;
  Index blocks_ = 0;
  Index piece_length_ = 1;
  Index pieces_along_ = 0;
  Index parts_ = 1;
  Buffers staged_;
  TeamNeeds needs_;
};

}  // namespace treadle
