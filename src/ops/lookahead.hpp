// Describes the memory that the next piece of work needs, for the kernel to fetch during this one.
#pragma once

#include <initializer_list>

#include "kernels/contraction.hpp"

namespace treadle {

/// A block of a matrix. It is empty unless rows or columns are contiguous.
inline Stretch stretch_of(const Matrix& matrix, Index rows, Index columns) {
  if (!matrix || rows <= 0 || columns <= 0) return {};
  if (matrix.column_stride != 1) {
    return matrix.row_stride == 1 ? stretch_of(matrix.transposed(), columns, rows) : Stretch{};
  }
  const Index bytes = columns * element_bytes(matrix.type);
  const Index gap = matrix.row_bytes() - bytes;
  if (gap >= 0 && gap < cache_line_bytes) return {matrix.data, 1, rows * matrix.row_bytes(), 0};
  return {matrix.data, rows, bytes, matrix.row_bytes()};
}

/// One of `parts` pieces of it.
inline Stretch part_of(const Stretch& whole, Index parts, Index part) {
  if (whole.runs == 1) {
    const Range bytes = even_part(whole.run_bytes, parts, part, cache_line_bytes);
    return {whole.run + bytes.begin, 1, bytes.size(), 0};
  }
  const Range runs = even_part(whole.runs, parts, part);
  return {whole.run + runs.begin * whole.run_stride, runs.size(), whole.run_bytes,
          whole.run_stride};
}

/// Fetches these in order, spread over that many turns.
inline Lookahead look_ahead(Index turns, std::initializer_list<Stretch> stretches) {
  Lookahead ahead;
  // More at once would fill the queue of misses, and stall the loads that are needed now.
  constexpr Index most_bytes = 10 * cache_line_bytes;
  Index bytes = 0;
  for (const auto* stretch = stretches.end(); stretch-- != stretches.begin();) {
    if (stretch->runs <= 0 || stretch->run_bytes <= 0) continue;
    if (ahead.current.runs > 0) ahead.later[ahead.later_count++] = ahead.current;
    ahead.current = *stretch;
    bytes += stretch->runs * stretch->run_bytes;
  }
  if (bytes == 0 || turns == 0) return {};
  // A turn ends with its run, so short runs need more than their share.
  const auto fits = [&] {
    Index needed = 0;
    for (const Stretch& stretch : stretches) {
      needed += stretch.runs * ceil_div(stretch.run_bytes, ahead.bytes_per_turn);
    }
    return needed <= turns;
  };
  ahead.bytes_per_turn = smaller(most_bytes, round_up(ceil_div(bytes, turns), cache_line_bytes));
  while (ahead.bytes_per_turn < most_bytes && !fits()) ahead.bytes_per_turn += cache_line_bytes;
  ahead.begin_run();
  return ahead;
}

}  // namespace treadle
