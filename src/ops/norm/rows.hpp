// Brings the last axis of any tensor to a kernel as contiguous rows of f32. Rows that are not so
// pass through scratch, a block at a time, which transposes whole vectors if the rows are adjacent.
#pragma once

#include "ops/buffers.hpp"
#include "ops/copy_block.hpp"
#include "ops/norm/axes.hpp"
#include "runtime/cpu.hpp"
#include "runtime/team.hpp"

namespace treadle {

class RowBlocks {
 public:
  /// Checks that both have one shape.
  RowBlocks(const Argument& input, const Argument& output, double cycles_per_element, int workers);

  Index length() const { return length_; }
  Index tiles() const { return blocks_ * outer_.positions(); }
  const TeamNeeds& needs() const { return needs_; }

  /// The number of a tile's first row in a dense output. Its other rows follow `row_step` apart.
  Index first_dense_row(Index tile) const {
    return outer_.offsets(tile / blocks_).output / length_ +
           even_part(rows_, blocks_, tile % blocks_, row_unit_).begin * row_step();
  }
  Index row_step() const { return larger(1, output_.row_stride / length_); }

  /// Calls `map(rows, input, output)`, whose matrices may be the same.
  template <class Map>
  void run_tile(Index tile, std::byte* scratch, const Map& map) const {
    const Range rows = even_part(rows_, blocks_, tile % blocks_, row_unit_);
    const AxisSteps offsets = outer_.offsets(tile / blocks_);
    const Matrix input = shifted(input_, offsets.input).from(rows.begin, 0);
    const Matrix output = shifted(output_, offsets.output).from(rows.begin, 0);
    const Matrix from = input.has_f32_rows() ? input : staged_.in(scratch);
    const Matrix to = output.has_f32_rows() ? output : staged_.in(scratch);
    if (!input.has_f32_rows()) copy_block(active_kernels(), rows.size(), length_, input, from);
    map(rows.size(), from, to);
    if (!output.has_f32_rows()) copy_block(active_kernels(), rows.size(), length_, to, output);
  }

 private:
  Matrix input_;
  Matrix output_;
  SharedAxes outer_;
  Index rows_ = 0;
  Index length_ = 0;
  Index row_unit_ = 1;
  Index blocks_ = 0;
  Buffers staged_;
  TeamNeeds needs_;
};

}  // namespace treadle
