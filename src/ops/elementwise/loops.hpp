// The loops over tensors of one shape. Axes are ordered by the output's strides and merged where
// every tensor allows it. The two innermost make a matrix, which is what kernels take.
#pragma once

#include <span>

#include "base/checks.hpp"
#include "ops/elementwise/spec.hpp"
#include "ops/tiling.hpp"

namespace treadle {

class Loops {
 public:
  static constexpr int max_tensors = ChainSpec::max_inputs + 1;

  Loops() = default;
  /// The tensors are checked ones, and the inputs broadcast to the output's shape.
  Loops(std::span<const ConstTensorView> inputs, const TensorView& output);

  Index elements() const { return elements_; }
  /// Whether an input is contiguous down the columns, and so is best read many rows at a time.
  bool transposes() const { return transposes_; }

  /// Calls `body(rows, columns, matrices)` all over one of `parts` nearly equal parts. The output's
  /// matrix follows those of the inputs.
  template <class Body>
  void for_each_matrix(Index part, Index parts, const Body& body) const {
    if (elements_ == 0) return;
    const Share share = share_of(part, parts);
    if (share.columns.size() == 0) return;
    Matrix matrices[max_tensors];
    for (Index line = share.lines.begin; line < share.lines.end;) {
      const Index rows =
          smaller(locate(line, share.columns.begin, matrices), share.lines.end - line);
      body(rows, share.columns.size(), matrices);
      line += rows;
    }
  }

 private:
  struct Axis {
    Index size;
    Index strides[max_tensors];
  };
  /// Lines are the rows of all matrices, one after another.
  struct Share {
    Range lines;
    Range columns;
  };

  void merge_axes();
  void choose_rows();
  Share share_of(Index part, Index parts) const;
  /// Points the matrices at that element, and returns how many rows they have from there on.
  Index locate(Index line, Index column, Matrix* matrices) const;

  int tensors_ = 0;
  int rank_ = 0;
  bool transposes_ = false;
  Index elements_ = 0;
  std::byte* data_[max_tensors];
  DataType types_[max_tensors];
  Axis axes_[Dims::max_rank];  ///< Columns, rows, and on outwards.
};

}  // namespace treadle
