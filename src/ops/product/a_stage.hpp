// The one stage that brings the left factor into a kernel's type and layout. Products, recurrent
// steps, convolutions and attention all read their A through it.
#pragma once

#include "kernels/contraction.hpp"

namespace treadle {

class AStage {
 public:
  explicit AStage(const ContractionKernel& kernel, DataType rounding = DataType::f32)
      : kernel_(&kernel), rounding_(rounding) {}

  DataType type() const { return kernel_->a.type; }
  DataType rounding() const { return rounding_; }

  /// The depth that the kernel reads of each row.
  Index padded_depth(Index depth) const {
    return kernel_->form == KernelForm::tiles ? round_up(depth, kernel_->a.group) : depth;
  }
  /// Whether the kernel can take A as it lies.
  bool reads_in_place(const Matrix& a, Index depth) const;
  Panels in_place(const Matrix& a) const {
    return {a.data, kernel_->a.group * a.column_bytes(), a.row_bytes()};
  }

  /// The scratch that `convert` takes.
  Index bytes(Index rows, Index depth) const;
  Panels convert(const Matrix& a, Index rows, Index depth, std::byte* scratch) const;
  /// What an earlier `convert` left there.
  Panels converted(Index depth, std::byte* scratch) const;

  /// In place if it can be, and otherwise converted.
  Panels read(const Matrix& a, Index rows, Index depth, std::byte* scratch) const {
    return reads_in_place(a, depth) ? in_place(a) : convert(a, rows, depth, scratch);
  }

  /// For an f32 A in the cache, whose columns are contiguous and end on whole vectors. It is
  /// transposed only for a kernel that needs that.
  Index column_bytes(Index rows, Index depth) const;
  Panels read_columns(const Matrix& a, Index rows, Index depth, std::byte* scratch) const;

  /// For a kernel on plain rows, into rows that the caller has placed, such as a patch's pixels.
  /// Padding the depth to whole groups is then the caller's task.
  void convert_rows(Index rows, Index depth, const Matrix& a, const Matrix& target) const {
    kernel_->pack_a({rows, depth, a, target, rounding_});
  }
  /// Such rows, which a contraction finds by its `places`.
  Panels placed_rows(std::byte* data) const { return {data, kernel_->a.group_bytes(), 0}; }

  /// `a` from that row on, which is a multiple of the layout's width.
  Panels from_row(Panels a, Index row) const {
    a.data += quotient(row, kernel_->a.width) * a.panel_bytes;
    return a;
  }

 private:
  Index row_stride(Index depth) const;

  const ContractionKernel* kernel_;
  DataType rounding_;
};

}  // namespace treadle
