#include "ops/product/factors.hpp"

#include <cstdlib>

#include "base/memory.hpp"

namespace treadle {
namespace {

/// No ISA has wider vectors, and packing writes whole ones.
constexpr Index widest_lanes = 16;

Index staged_row_bytes(const ContractionKernel& kernel, Index depth) {
  return spread_stride(round_up(depth, widest_lanes), kernel.a.type) * element_bytes(kernel.a.type);
}

}  // namespace

const ContractionKernel& packed_kernel(const KernelTable& kernels, Math math,
                                       DataType weight_type) {
  if (uses_bf16_instructions(kernels, math)) return kernels.bf16;
  return math == Math::bf16 || weight_type == DataType::bf16 ? kernels.widening : kernels.f32;
}

bool suits_dots(const KernelTable& kernels, const ContractionKernel& wide, Index depth,
                Index columns) {
  // In multiply-adds for each row. Adding up the lanes of a result costs about 4.
  const Index by_dots =
      (columns == 1 ? 1 : round_up(columns, 4)) * (ceil_div(depth, kernels.lanes) + 4);
  const Index by_vectors = ceil_div(columns, kernels.lanes) * depth / wide.b.group;
  return 5 * by_dots < 4 * by_vectors;
}

const ContractionKernel& linear_kernel(const KernelTable& kernels, Math math, DataType weight_type,
                                       Index depth, Index columns) {
  const ContractionKernel& wide = packed_kernel(kernels, math, weight_type);
  if (!suits_dots(kernels, wide, depth, columns)) return wide;
  return math == Math::bf16 || weight_type == DataType::bf16 ? kernels.dot_bf16 : kernels.dot_f32;
}

Index depth_block(const ContractionKernel& kernel, Index depth) {
  // Six rows of A take 12 KiB of L1, and a chain of 512 additions loses under 4e-6.
  const Index longest = 2 * kib / element_bytes(kernel.a.type);
  if (depth <= longest) return larger(depth, 1);
  return round_up(ceil_div(depth, ceil_div(depth, longest)), 2 * widest_lanes);
}

PanelFormat::PanelFormat(const ContractionKernel& kernel, int lanes, Index depth, Index columns)
    : kernel_(&kernel),
      depth_(depth),
      columns_(columns),
      // A lone panel is only as wide as its columns need.
      group_bytes_(smaller(kernel.b.width, round_up(columns, lanes)) * kernel.b.group *
                   element_bytes(kernel.b.type)),
      panel_bytes_(ceil_div(depth, kernel.b.group) * group_bytes_) {}

void PanelFormat::pack(std::byte* data, const Matrix& source, Range columns,
                       bool round_to_bf16) const {
  kernel_->pack_b({.source = source,
                   .depth = depth_,
                   .columns = columns.size(),
                   .target = at(data, 0, columns.begin),
                   .width = kernel_->b.width,
                   .round_to_bf16 = round_to_bf16});
}

bool reads_a_in_place(const ContractionKernel& kernel, const Matrix& a, Index depth,
                      bool round_to_bf16) {
  if (kernel.a.width != 1 || a.type != kernel.a.type) return false;
  if (round_to_bf16 && a.type == DataType::f32) return false;
  if (kernel.a.group > 1) return a.column_stride == 1 && depth % kernel.a.group == 0;
  // With a longer step, each multiply-add would bring in a cache line of its own.
  return std::abs(a.column_bytes()) <= cache_line_bytes;
}

Index staged_a_bytes(const ContractionKernel& kernel, Index rows, Index depth) {
  const Index written_rows = kernel.a.width == 1 ? rows : round_up(rows, 4);
  return written_rows * staged_row_bytes(kernel, depth);
}

Panels stage_a(const ContractionKernel& kernel, const Matrix& a, Index rows, Index depth,
               bool round_to_bf16, std::byte* scratch) {
  const PanelLayout layout = kernel.a;
  const Panels staged{scratch, element_bytes(layout.type) * layout.width * layout.group,
                      layout.width * staged_row_bytes(kernel, depth)};
  if (depth == 0) return staged;
  if (layout.width == 1) {
    const Panels rows_as_groups{scratch, staged.panel_bytes, 0};
    kernel.pack_a({a, rows, depth, rows_as_groups, round_up(depth, widest_lanes), round_to_bf16});
  } else {
    kernel.pack_a({a.transposed(), depth, rows, staged, layout.width, round_to_bf16});
  }
  return staged;
}

}  // namespace treadle
