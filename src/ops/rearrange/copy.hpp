#pragma once

#include "ops/elementwise/loops.hpp"

namespace treadle {

/// A copy between any two layouts of one shape, and between float types, as one phase. It is free
/// if the output is the input.
class CopyCall {
 public:
  CopyCall(const ConstTensorView& input, const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;

 private:
  Loops loops_;
  Tiling tiling_;
};

/// Both have float types, or one type.
void check_copy(const Argument& input, const Argument& output, const Dims& output_shape);

/// Whether a copy between these two of one shape would write each element over itself.
bool is_in_place(const ConstTensorView& input, const TensorView& output);

/// For a phase that copies this many elements.
Tiling copy_tiling(Index elements, int workers);

/// `copy_block`, which leaves long rows that need no conversion to the C library.
void copy_matrix(Index rows, Index columns, const Matrix& source, const Matrix& target);

/// One tile's share of the copy that is number `piece` of several in a phase. A large piece is cut
/// among all tiles, and small ones are dealt out whole.
void copy_piece(const ConstTensorView& input, const TensorView& output, Index piece, Index tile,
                Index tiles);

/// Moves a view's first element along an axis.
template <class Void>
void advance(BasicTensorView<Void>& view, int axis, Index steps) {
  view.data = as_bytes(view.data) + steps * view.strides[axis] * element_bytes(view.type);
}

}  // namespace treadle
