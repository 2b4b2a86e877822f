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
  // Six rows of A take 12 KiB of L1, and a chain of 512 additions loses under 4e-6.
  constexpr Index row_bytes = 2 * kib;
  const Index longest = quotient(row_bytes, element_bytes(kernel.a.type));
  if (depth <= longest) return larger(depth, 1);
  return round_up(ceil_div(depth, ceil_div(depth, longest)), 2 * widest_lanes);
}

/// The size of the largest of `parts` even parts.
inline Index largest_part(Index size, Index parts, Index unit) {
  return parts == 1 ? size : ceil_div(ceil_div(size, unit), parts) * unit;
}

}  // namespace treadle
