// gradient[output channel, input channel, tap] = the sum over pixels of output * input at that tap,
// for a correlation that gathers. A tile is a block of the gradient for one slice of the boxes.
#pragma once

#include <optional>

#include "base/memory.hpp"
#include "ops/conv/correlator.hpp"

namespace treadle {

class WeightGradient {
 public:
  /// `in_place` is as for `Depthwise`.
  WeightGradient(const Correlation& correlation, const Candidates& candidates,
                 const Extents& extents, bool in_place, int workers);
  WeightGradient(const WeightGradient&) = delete;
  WeightGradient& operator=(const WeightGradient&) = delete;

  const TeamNeeds& needs() const { return needs_; }
  const char* algorithm() const;

  void run(Worker& worker, const Source& input, const Source& output, const Filter& gradient,
           bool accumulate) const;

 private:
  /// The sources start at the block's channels, and `sums` at its corner.
  struct Tile {
    Source input;
    Source output;
    Index inputs;
    Index outputs;
    Range boxes;
    Image sums;
    std::byte* scratch;
  };

  void plan_direct(Layout& layout);
  void plan_winograd(Layout& layout);
  void add_direct(const Tile& tile) const;
  void add_winograd(const Tile& tile) const;
  void clear(const Image& sums, Index inputs, Index outputs) const;

  const Correlation& correlation_;
  Extents extents_;
  DepthwiseWeights depthwise_weights_;
  std::optional<Depthwise> depthwise_;
  const WinogradKernels* form_;
  // Depthwise sums are one group, whose outputs are those of all the groups.
  Index groups_;
  Index outputs_;
  ChannelBlocks input_blocks_;
  ChannelBlocks output_blocks_;
  Boxes boxes_;
  Index group_bytes_;
  Index slices_;
  Index offsets_[4] = {};  ///< Of the algorithm's buffers in a worker's scratch.
  TeamNeeds needs_;
};

}  // namespace treadle
