// The two passes of pooling. Each is one phase, whose tiles are a box of the pixels that it writes,
// for a block of channels.
#pragma once

#include <optional>

#include "kernels/pool_line.hpp"
#include "ops/pool/geometry.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// It takes a large window in pieces, which bounds both the scratch and the chains of additions.
class PoolCall {
 public:
  PoolCall(const PoolSpec& spec, const ConstTensorView& input, const TensorView& output,
           int workers, const TensorView& indices = {});

  /// The scratch of one worker, for any layout.
  static Index most_worker_bytes(const PoolGeometry& geometry);

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const;

 private:
  struct Tiles {
    Tiles(const PoolGeometry& geometry, bool reads_in_place, bool has_indices);

    bool in_place;
    Boxes pieces;  ///< Of the taps.
    ChannelBlocks channels;
    Boxes boxes;
    Index patch_offset;
    Index pixels_offset;
    Index indices_offset;
    Index spans_offset;
    Index bytes;
  };

  void add_piece(const Image& input, const Box& box, Index piece, Index channels,
                 const Image& pixels, const Image& indices, std::byte* scratch) const;

  PoolGeometry geometry_;
  Image input_;
  Sink output_;
  Image indices_;
  Tiles tiles_;
  TeamNeeds needs_;
};

/// Each input gathers from the outputs that read it, so no two tiles write one place. A tile takes
/// those outputs in pieces if they are many. An index outside its window matches no input that
/// reads it, so indices need no check.
class PoolBackwardCall {
 public:
  PoolBackwardCall(const PoolSpec& spec, const ConstTensorView& output_gradient,
                   const ConstTensorView& indices, const TensorView& input_gradient, int workers);

  /// The scratch of one worker, for any layout.
  static Index most_worker_bytes(const PoolGeometry& geometry);

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const;

 private:
  struct Tiles {
    Tiles(const PoolGeometry& geometry, bool is_channels_last);

    ChannelBlocks channels;
    Boxes boxes;
    Index gradients_offset;
    Index indices_offset;
    Index pixels_offset;
    Index spans_offset;
    Index bytes;
  };

  /// Some outputs, as f32 and s32 images with the same strides: in place, or in scratch.
  struct Piece {
    Box outputs;
    Image gradients;
    Image indices;
  };

  Piece stage(const Box& outputs, Range channels, std::byte* scratch) const;
  void divide(const Piece& piece, Index channels, PoolSpan* columns) const;
  void gather(const Piece& piece, const Box& box, Index channels, bool continues,
              const Image& pixels, PoolSpan* columns) const;

  PoolGeometry geometry_;
  Source output_gradient_;
  Image indices_;
  Sink input_gradient_;
  std::optional<float> divisor_;  ///< Of all windows, if they share one.
  bool reads_in_place_;
  Tiles tiles_;
  TeamNeeds needs_;
};

}  // namespace treadle
