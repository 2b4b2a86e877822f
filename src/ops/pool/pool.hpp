// Max and average pooling, as PyTorch defines them. Images are [batch, channels, 1 to 3 spatial
// axes], each in either type and with any strides.
#pragma once

#include "ops/conv/patch.hpp"
#include "ops/pool/spec.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// Checks a spec, and fills in its lists.
PoolSpec completed(const PoolSpec& spec);
/// Of a completed spec. Checks the input's shape.
Dims pooled_shape(const PoolSpec& spec, const Dims& input);

/// A tile is a box of outputs for a block of channels. It takes a large window in pieces, which
/// bounds both the scratch and the chains of additions.
class PoolCall {
 public:
  PoolCall(const PoolSpec& spec, const ConstTensorView& input, const TensorView& output,
           int workers);

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const;

 private:
  void add_piece(const Image& input, const Box& box, Index piece, Index channels,
                 const Image& pixels, std::byte* scratch) const;
  float divisor(int axis, const Window& whole, Index output) const;

  PoolSpec spec_;
  Extents extents_;
  Image input_;
  Sink output_;
  bool in_place_;
  Correlation geometry_;
  Boxes pieces_;  ///< Of the taps.
  ChannelBlocks channels_;
  Boxes boxes_;
  Index patch_offset_;
  Index pixels_offset_;
  Index spans_offset_;
  TeamNeeds needs_;
};

}  // namespace treadle
