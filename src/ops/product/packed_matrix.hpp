#pragma once

#include "kernels/contraction.hpp"

namespace treadle {

/// A matrix of depth x columns in a kernel's layout of B: packed weights, or a block in scratch.
/// Like a `Matrix`, it describes memory and owns none. A default one stands for "absent".
class PackedMatrix {
 public:
  PackedMatrix() = default;
  /// The layout alone, until it is `placed_at` some memory.
  PackedMatrix(const ContractionKernel& kernel, Index depth, Index columns)
      : kernel_(&kernel),
        // A lone panel is only as wide as its columns need.
        group_bytes_(
            kernel.b.group_bytes(smaller(kernel.b.width, round_up(columns, kernel.lanes)))),
        panel_bytes_(ceil_div(depth, kernel.b.group) * group_bytes_),
        bytes_(ceil_div(columns, kernel.b.width) * panel_bytes_) {}

  explicit operator bool() const { return kernel_ != nullptr; }
  const ContractionKernel& kernel() const { return *kernel_; }
  /// Of the whole matrix, even in a slice.
  Index bytes() const { return bytes_; }

  PackedMatrix placed_at(std::byte* data) const {
    PackedMatrix placed = *this;
    placed.first_panel_ = data;
    return placed;
  }

  /// The slice whose corner is that depth, a multiple of the group, and that column.
  PackedMatrix from(Index k, Index column) const {
    PackedMatrix slice = *this;
    slice.first_panel_ += quotient(k, kernel_->b.group) * group_bytes_;
    slice.column_ += column;
    return slice;
  }

  /// For the kernel. Columns that start inside a panel must end in it.
  Panels panels() const {
    const PanelLayout& layout = kernel_->b;
    const Index panel = quotient(column_, layout.width);
    const Index inside = layout.group_bytes(column_ - panel * layout.width);
    return {first_panel_ + panel * panel_bytes_ + inside, group_bytes_, panel_bytes_};
  }

  /// The memory of a block from the corner on.
  PrefetchRange range(Index depth, Index columns) const {
    return {panels().data, ceil_div(columns, kernel_->b.width),
            ceil_div(depth, kernel_->b.group) * group_bytes_, panel_bytes_};
  }

  /// Fills a block from the corner on, which is on a vector of columns. Not for dot products.
  void pack(const Matrix& source, Index depth, Index columns,
            DataType rounding = DataType::f32) const {
    kernel_->pack_b({source, depth, columns, panels(), kernel_->b.width, rounding});
  }

  /// The same for an integer kernel, from s8.
  void pack_integers(const Matrix& source, Index depth, Index columns, std::int32_t* sums) const {
    kernel_->pack_b({source, depth, columns, panels(), kernel_->b.width, DataType::f32, sums});
  }

  /// The same from another packed matrix: one of 4 bits, or one whose panels are as wide and have
  /// no groups.
  void repack(const PackedMatrix& source, Index depth, Index columns) const;

 private:
  const ContractionKernel* kernel_ = nullptr;
  Index group_bytes_ = 0;
  Index panel_bytes_ = 0;
  Index bytes_ = 0;
  std::byte* first_panel_ = nullptr;  ///< At the slice's depth.
  Index column_ = 0;
};

/// A plain B as the panels of a kernel without groups: its rows for tiles, its columns for dots.
inline Panels b_in_place(const ContractionKernel& kernel, const Matrix& b) {
  return {b.data, b.row_bytes(), kernel.b.width * b.column_bytes()};
}

}  // namespace treadle
