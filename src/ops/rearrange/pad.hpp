#pragma once

#include "ops/elementwise/loops.hpp"
#include "ops/rearrange/spec.hpp"

namespace treadle {

/// Padding, as one phase. Each axis of the output has up to three stretches: before, within and
/// after the input. Each box of stretches is a strided copy, backwards to reflect and with a stride
/// of zero to repeat.
class PadCall {
 public:
  PadCall(const PadSpec& spec, const ConstTensorView& input, const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;

 private:
  struct Box;

  /// Cuts the box along this axis and all later ones, and copies the tile's share of each piece.
  void copy_pieces(const Box& box, int axis, Index tile, Index& piece) const;

  PadSpec spec_;
  ConstTensorView input_;
  TensorView output_;
  Tiling tiling_;
};

}  // namespace treadle
