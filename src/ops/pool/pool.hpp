// Max, average and global average pooling, forward, as PyTorch defines them. Images are [batch,
// channels, 1 to 3 spatial axes], each in either type and with any strides.
#pragma once

#include "ops/conv/patch.hpp"
#include "ops/pool/spec.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// Immutable, and free of any size of image.
class Pool {
 public:
  explicit Pool(const PoolSpec& spec);

  /// Checks the input's shape. A global average keeps its spatial axes, with size 1.
  Dims output_shape(const Dims& input) const;
  /// For any layout.
  TeamNeeds needs_bound(const Dims& input, int workers) const;

  /// Checks the tensors, and runs a `Plan` in a fork of its own.
  void forward(const ConstTensorView& input, const TensorView& output,
               const Context& context = {}) const;

  /// The plan for one shape. It holds no address, and is one phase of any team that meets its
  /// needs. A tile is a box of outputs for a block of channels. It takes a large window in pieces,
  /// which bounds both the scratch and the chains of additions.
  class Plan {
   public:
    /// `in_place` promises that the input's channels are contiguous.
    Plan(const Pool& pool, const Dims& input, bool in_place, int workers);

    const TeamNeeds& needs() const { return needs_; }
    void run(Worker& worker, const Image& input, const Sink& output) const;

   private:
    void add_piece(const Image& input, const Box& box, Index piece, Index channels,
                   const Image& pixels, std::byte* scratch) const;
    float divisor(int axis, const Window& whole, Index output) const;

    bool takes_maximum_;
    bool counts_padding_;
    bool in_place_;
    Extents extents_;
    Correlation geometry_;
    Boxes pieces_;  ///< Of the taps.
    ChannelBlocks channels_;
    Boxes boxes_;
    Index patch_offset_;
    Index pixels_offset_;
    Index spans_offset_;
    TeamNeeds needs_;
  };

 private:
  PoolSpec spec_;
};

}  // namespace treadle
