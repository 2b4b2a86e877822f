#include "ops/product/a_stage.hpp"

#include <cstdlib>
#include <cstring>

#include "base/memory.hpp"

namespace treadle {
namespace {

Panels panels_of(const PanelLayout& layout, const Matrix& rows) {
  return {rows.data, layout.width * layout.group_bytes(), layout.width * rows.row_bytes()};
}

}  // namespace

bool AStage::reads_in_place(const Matrix& a, Index depth) const {
  const PanelLayout& layout = kernel_->a;
  if (layout.width != 1 || a.type != layout.type || needs_rounding(a.type, rounding_)) return false;
  if (kernel_->is_dot() || layout.group > 1)
    return a.column_stride == 1 && padded_depth(depth) == depth;
  // With a longer step, each multiply-add would bring in a cache line of its own.
  return std::abs(a.column_bytes()) <= cache_line_bytes;
}

Index AStage::row_stride(Index depth) const {
  const PanelLayout& layout = kernel_->a;
  const Index bytes = ceil_div(depth, layout.group) * layout.group_bytes();
  return spread_stride(quotient(bytes, element_bytes(type())), type());
}

Index AStage::bytes(Index rows, Index depth) const {
  // Interleaved rows are packed a whole vector at a time.
  const Index written_rows = kernel_->a.width == 1 ? rows : round_up(rows, kernel_->lanes);
  return written_rows * row_stride(depth) * element_bytes(type());
}

Panels AStage::convert(const Matrix& a, Index rows, Index depth, std::byte* scratch) const {
  const PanelLayout& layout = kernel_->a;
  const Matrix target{scratch, layout.type, row_stride(depth)};
  if (depth > 0) convert_rows(rows, depth, a, target);
  // Any other layout is padded by its packer.
  const bool is_plain = layout.width == 1 && layout.flag_bits == 0;
  if (const Index padding = padded_depth(depth) - depth; padding > 0 && is_plain) {
    for (Index row = 0; row < rows; ++row) {
      std::memset(target.at(row, depth), 0, padding * target.column_bytes());
    }
  }
  return panels_of(layout, target);
}

Panels AStage::converted(Index depth, std::byte* scratch) const {
  return panels_of(kernel_->a, {scratch, type(), row_stride(depth)});
}

Index AStage::column_bytes(Index rows, Index depth) const {
  if (kernel_->multiplies_in_f32()) return 0;
  if (kernel_->needs_contiguous_a) return bytes(rows, depth);
  return round_up(rows, kernel_->lanes) * ceil_div(depth, kernel_->a.group) *
         kernel_->a.group_bytes();
}

Panels AStage::read_columns(const Matrix& a, Index rows, Index depth, std::byte* scratch) const {
  if (kernel_->multiplies_in_f32()) return in_place(a);
  if (kernel_->needs_contiguous_a) return convert(a, rows, depth, scratch);
  // One wide panel of B has each row's groups just as A needs them.
  const Index width = round_up(rows, kernel_->lanes);
  const Index group_bytes = kernel_->a.group_bytes();
  const Panels panel{scratch, width * group_bytes, kernel_->a.width * group_bytes};
  kernel_->pack_b({a.transposed(), depth, width, panel, width});
  return panel;
}

}  // namespace treadle
