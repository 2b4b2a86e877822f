// gradient[output channel, input channel, tap] = the sum over pixels of output * input at that tap,
// for a correlation that gathers. A tile is a block of the gradient for one slice of the boxes.
#pragma once

#include <atomic>
#include <optional>

#include "base/memory.hpp"
#include "ops/conv/correlator.hpp"
#include "ops/conv/patch.hpp"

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
  const char* kernel() const { return kernel_.name; }
  /// The boxes that Winograd's guard has had summed directly, over all blocks.
  Index tripped() const { return tripped_.load(std::memory_order_relaxed); }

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

  /// Offsets into a worker's scratch.
  struct DirectBuffers {
    Index patch;
    Index factor;
    Index places;
    Index terms;
    Index narrow_a;
    Index narrow_b;
  };
  struct WinogradBuffers {
    Index sums;
    Index inputs;
    Index outputs;
    Index reading;
    Index input_magnitudes;
    Index output_magnitudes;
  };

  void plan_direct(Layout& layout);
  void plan_winograd(Layout& layout);
  void add_direct(const Tile& tile) const;
  void add_box(const Tile& tile, const Box& box, const Box& next, bool accumulate) const;
  void add_narrow_box(const Tile& tile, const Box& box, bool accumulate) const;
  Patch read_patch(const Tile& tile, const Box& box) const;
  void add_winograd(const Tile& tile) const;
  /// Returns false and adds nothing, if the box trips the guard.
  bool add_planes(const Tile& tile, const Box& box, const Planes& sums, bool accumulate) const;
  void add_tripped(const Tile& tile, const Box& box, bool accumulate) const;
  void write_taps(const Tile& tile, const Planes& sums, const Image& taps) const;
  void clear(const Image& sums, Index inputs, Index outputs) const;

  const Correlation& correlation_;
  Extents extents_;
  DepthwiseWeights depthwise_weights_;
  std::optional<Depthwise> depthwise_;
  const WinogradKernels* form_;
  const ContractionKernel& kernel_;
  // Depthwise sums are one group, whose outputs are those of all the groups.
  Index groups_;
  Index outputs_;
  ChannelBlocks input_blocks_;
  ChannelBlocks output_blocks_;
  Boxes boxes_;
  Index group_bytes_;
  Index slices_;
  DirectBuffers direct_{};
  WinogradBuffers winograd_{};
  TeamNeeds needs_;
  mutable std::atomic<Index> tripped_ = 0;
};

}  // namespace treadle
