#include "ops/integer/rounded_rows.hpp"

#include <algorithm>
#include <bit>

#include "ops/copy_block.hpp"

namespace treadle {

Index rotated_depth(Index depth) {
  const auto affordable = static_cast<Index>(std::bit_floor(static_cast<std::size_t>(depth) / 16));
  return round_up(depth, std::clamp<Index>(affordable, least_rotation_block, rotation_block));
}

void RowRounder::round(Index rows, const Matrix& source, const Matrix& target,
                       std::byte* scratch) const {
  auto* buffer = reinterpret_cast<float*>(scratch);
  const bool is_staged = !source.has_f32_rows();
  const Index step = is_staged ? staged_rows() : rows;
  for (Index row = 0; row < rows; row += step) {
    const Index count = smaller(step, rows - row);
    const Matrix values = is_staged ? f32_rows(buffer + buffer_floats(), stride()) : source;
    if (is_staged) copy_block(*kernels_, count, depth_, source.from(row, 0), values);
    const Matrix rounded = target.from(row, 0);
    kernel_({count, depth_, rotated_depth_, values, rounded, layout_.scales(rounded), buffer});
  }
}

}  // namespace treadle
