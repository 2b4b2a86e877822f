// The sizes of a product's blocks, which the caches set.
#pragma once

#include "kernels/contraction.hpp"

namespace treadle {

// A block of A, the block of B in use and the next one share L2, which is 512 KiB or more.
inline constexpr Index a_block_bytes = 320 * kib;
inline constexpr Index b_block_bytes = 128 * kib;
/// For sums that cannot be kept in the output.
inline constexpr Index sums_block_bytes = 512 * kib;
inline constexpr Index max_tile_rows = 480;
inline constexpr Index max_tile_columns = 1024;

/// Of any ISA.
inline constexpr Index widest_lanes = 16;
inline constexpr Index widest_panel = 64;
inline constexpr Index deepest_group = 4;

/// Up to two register tiles of rows, B is read too seldom to repay any copy of it.
inline constexpr Index few_rows = 12;
/// From eight register tiles on, a pass over B costs little beside the multiply-adds.
inline constexpr Index many_rows = 48;

/// The depth of the blocks that a sum is added in. Like the kernel, it never depends on the call.
inline Index depth_block(const ContractionKernel& kernel, Index depth) {
  // That is 512 in f32, and a chain of so many additions loses under 4e-6.
  const Index longest = kernel.cached_depth();
  if (depth <= longest) return larger(depth, 1);
  return round_up(ceil_div(depth, ceil_div(depth, longest)), 2 * widest_lanes);
}

/// Roughly, to tell how many workers it repays.
inline double product_cycles(const ContractionKernel& kernel, Index rows, Index columns,
                             Index depth) {
  // In f32, reading the weights costs as much as these rows, and writing a result as this depth.
  constexpr double reading_rows = 3;
  constexpr double writing_depth = 8;
  constexpr double f32_multiply_adds_per_cycle = 16;
  // Narrow weights are read sooner, but by no more than they are smaller.
  constexpr float most_shrinkage = 4;
  const double reading_speed = kernel.speed < most_shrinkage ? kernel.speed : most_shrinkage;
  const double column = double(rows) * (double(depth) / kernel.speed + writing_depth) +
                        reading_rows * (double(depth) / reading_speed + writing_depth);
  // Narrow tiles cost about one more of their vectors than they fill.
  const Index paid_columns = kernel.form == KernelForm::narrow_tiles
                                 ? round_up(columns, narrow_columns) + narrow_columns
                                 : round_up(columns, kernel.lanes);
  return column * double(paid_columns) / f32_multiply_adds_per_cycle;
}

/// The size of the largest of `parts` even parts.
inline Index largest_part(Index size, Index parts, Index unit) {
  return parts == 1 ? size : ceil_div(ceil_div(size, unit), parts) * unit;
}

}  // namespace treadle
