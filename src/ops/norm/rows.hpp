// Cuts tensors into blocks of whole rows, where a row runs along any one axis. The cuts follow from
// the shape, strides and types alone.
#pragma once

#include "kernels/norm_blocks.hpp"
#include "ops/buffers.hpp"
#include "ops/norm/tensor_block.hpp"
#include "runtime/team.hpp"

namespace treadle {

class RowBlocks {
 public:
  static constexpr Index most_rows = most_rows_across;

  RowBlocks() = default;
  /// The tensors have been checked. They have the first one's shape, or that without its last axis.
  RowBlocks(std::span<const Argument> tensors, int axis, const Staging& staging,
            double cycles_per_element, int workers);

  /// The most `worker_bytes` for rows of up to that length.
  static Index scratch_bound(Index length, int buffers);

  Index length() const { return length_; }
  Index rows() const { return rows_ * outer_.positions(); }
  Index blocks() const { return blocks_ * outer_.positions(); }
  const TeamNeeds& needs() const { return needs_; }

  /// Runs of blocks that suit the workers.
  Index tiles() const { return tiles_; }
  Range blocks_of(Index tile) const { return even_part(blocks(), tiles_, tile); }

  /// If so, a row is a column of each block.
  bool runs_across() const { return runs_across_; }
  TensorBlock block(Index number) const;
  Matrix spare(const Worker& worker, int which) const {
    return staged_.in(worker.own_scratch(), which);
  }

 private:
  TensorBlock whole_;
  Index rows_ = 0;  ///< At each position of `outer_`.
  Index length_ = 0;
  SharedAxes outer_;
  bool runs_across_ = false;
  Index row_unit_ = 1;
  Index blocks_ = 0;
  Index tiles_ = 0;
  Buffers staged_;
  TeamNeeds needs_;
};

}  // namespace treadle
