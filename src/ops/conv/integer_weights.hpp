// A filter in int8: the weights of one product for each phase of each block of groups. Its depth is
// [tap of the phase][input of the block].
#pragma once

#include <vector>

#include "ops/conv/filter.hpp"
#include "ops/product/packed_layer.hpp"

namespace treadle {

class IntegerWeights {
 public:
  explicit IntegerWeights(const Correlation& correlation);

  const Correlation& correlation() const { return correlation_; }
  Index bytes() const { return blocks() * block_bytes_; }

  /// Narrow groups share a block, so that they fill a vector. Its other weights stand for zeros.
  Index blocks() const { return ceil_div(correlation_.groups, block_groups_); }
  Index block_inputs() const { return block_groups_ * correlation_.inputs; }
  Index block_outputs() const { return block_groups_ * correlation_.outputs; }
  /// The last block may have fewer.
  Index groups_in(Index block) const {
    return smaller(block_groups_, correlation_.groups - block * block_groups_);
  }

  /// No phase has more taps than this one.
  PackedLayer deepest_layer() const { return layer_for(phase_windows(0)); }
  /// It lacks only its rows, A and output.
  Product product(std::byte* data, Index block, const Windows& windows) const;

  Index pack_scratch_bytes() const;
  void pack(Worker& worker, const Filter& filter, const Matrix& bias, const GivenScales& given,
            std::byte* data) const;

 private:
  /// One more phase than these has no taps, and serves the outputs that no input reaches.
  Index phase_count() const { return volume(phases_); }
  Windows phase_windows(Index phase) const;
  Index phase_of(const Windows& windows) const;
  PackedLayer layer_for(const Windows& windows) const;

  /// Some of a block's columns, as rows.
  void gather_columns(const Filter& filter, Index block, Range columns, const Windows& windows,
                      const GivenScales& given, const Matrix& rows) const;

  const Correlation& correlation_;
  Index block_groups_;
  Windows first_windows_;
  Coordinates phases_{1, 1, 1, 1};
  std::vector<Index> phase_offsets_;
  Index block_bytes_ = 0;
};

}  // namespace treadle
