// Brings the factors of a product into the layouts that a kernel declares.
#pragma once

#include "kernels/kernels.hpp"
#include "treadle/options.hpp"

namespace treadle {

/// Whether products in this math go through the ISA's bf16 instructions.
inline bool uses_bf16_instructions(const KernelTable& kernels, Math math) {
  return math != Math::f32 && kernels.has_bf16();
}

/// The kernel whose layout packed weights take. It follows from the spec and the ISA alone.
const ContractionKernel& packed_kernel(const KernelTable& kernels, Math math, DataType weight_type);

/// Whether dot products beat that kernel, because the columns would leave much of a vector unused.
bool suits_dots(const KernelTable& kernels, const ContractionKernel& wide, Index depth,
                Index columns);

/// The packed kernel, or dot products where they suit.
const ContractionKernel& linear_kernel(const KernelTable& kernels, Math math, DataType weight_type,
                                       Index depth, Index columns);

/// Dot products take each column as it lies, so they have no panels to pack.
inline bool is_dot(const ContractionKernel& kernel) { return kernel.pack_b == nullptr; }

/// The depth of the blocks that a sum is added in. Like the kernel, it never depends on the call.
Index depth_block(const ContractionKernel& kernel, Index depth);

/// A matrix of depth x columns in a kernel's layout of B: packed weights, or a block in scratch.
class PanelFormat {
 public:
  PanelFormat(const ContractionKernel& kernel, int lanes, Index depth, Index columns);

  const ContractionKernel& kernel() const { return *kernel_; }
  Index bytes() const { return ceil_div(columns_, kernel_->b.width) * panel_bytes_; }

  /// From that depth, a multiple of the group, and that column on.
  Panels at(std::byte* data, Index k = 0, Index column = 0) const {
    const PanelLayout& layout = kernel_->b;
    const Index panel = quotient(column, layout.width);
    const Index offset =
        panel * panel_bytes_ + quotient(k, layout.group) * group_bytes_ +
        (column - panel * layout.width) * layout.group * element_bytes(layout.type);
    return {data + offset, group_bytes_, panel_bytes_};
  }

  /// Packs `source` as these columns, which start on a panel, or on a vector and stay in its panel.
  void pack(std::byte* data, const Matrix& source, Range columns, bool round_to_bf16) const;

 private:
  const ContractionKernel* kernel_;
  Index depth_;
  Index columns_;
  Index group_bytes_;
  Index panel_bytes_;
};

/// Whether the kernel can take A as it lies.
bool reads_a_in_place(const ContractionKernel& kernel, const Matrix& a, Index depth,
                      bool round_to_bf16);

inline Panels a_in_place(const ContractionKernel& kernel, const Matrix& a) {
  return {a.data, kernel.a.group * a.column_bytes(), a.row_bytes()};
}

/// Plain rows, as the panels of a kernel without groups.
inline Panels b_in_place(const ContractionKernel& kernel, const Matrix& b) {
  return {b.data, b.row_bytes(), kernel.b.width * b.column_bytes()};
}

/// `a` from that row on, which is a multiple of the layout's width.
inline Panels rows_from(const ContractionKernel& kernel, Panels a, Index row) {
  a.data += quotient(row, kernel.a.width) * a.panel_bytes;
  return a;
}

Index staged_a_bytes(const ContractionKernel& kernel, Index rows, Index depth);

/// Copies a block of A into `staged_a_bytes` of scratch.
Panels stage_a(const ContractionKernel& kernel, const Matrix& a, Index rows, Index depth,
               bool round_to_bf16, std::byte* scratch);

}  // namespace treadle
