// Cuts up a tensor that is summed along some axes. A line is all the elements of one sum.
//
// A tile is a block of lines and one part of their length, which it visits in pieces short enough
// to add in f32. Vectors run along the lines or across them, whichever is contiguous. The cuts
// follow from the shape and strides alone, so sums are the same with any number of workers.
#pragma once

#include "kernels/norm_steps.hpp"
#include "ops/buffers.hpp"
#include "ops/norm/axes.hpp"
#include "runtime/team.hpp"

namespace treadle {

class Lines {
 public:
  static constexpr Index widest_block = 256;

  struct Tile {
    Index part;
    Index first_line;  ///< Lines are numbered along `inner` first.
    Index lines;
    AxisSteps offsets;
  };

  /// A row for each of a tile's lines.
  struct Piece {
    Index length;
    Matrix input;
    Matrix output;
  };

  Lines() = default;
  /// There is a line for each position of `inner` and `outer`.
  Lines(const Argument& input, const Argument& output, const SharedAxis& inner,
        const SharedAxes& outer, SharedAxes summed, int workers);

  Index count() const { return inner_.size * outer_.positions(); }
  Index length() const { return along_.size * summed_.positions(); }
  Index parts() const { return parts_; }
  /// Those of one part, which come before those of the next.
  Index tiles_per_part() const { return blocks_ * outer_.positions(); }
  Index tiles() const { return tiles_per_part() * parts_; }
  const TeamNeeds& needs() const { return needs_; }

  Tile tile(Index number) const;
  Range pieces(const Tile& tile) const;
  Piece piece(const Tile& tile, Index number) const;
  /// The output where each of the tile's lines begins, as one row.
  Matrix starts(const Tile& tile) const;

  /// The matrix itself if kernels can take it, and else a place for it in scratch.
  Matrix place_for(const Matrix& matrix, std::byte* scratch) const;
  /// Does nothing if they are the same.
  void copy(Index lines, Index length, const Matrix& source, const Matrix& target) const;
  /// The piece's input, where kernels can take it.
  LineBlock read(const Tile& tile, const Piece& piece, std::byte* scratch) const;

 private:
  Matrix input_;
  Matrix output_;
  SharedAxis inner_;
  SharedAxes outer_;
  SharedAxis along_;
  SharedAxes summed_;  ///< But for `along_`.
  bool runs_across_ = false;
  Index block_ = 1;
  Index blocks_ = 0;
  Index piece_length_ = 1;
  Index pieces_along_ = 0;
  Index parts_ = 1;
  Buffers staged_;
  TeamNeeds needs_;
};

}  // namespace treadle
