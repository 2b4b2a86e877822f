// Describes the memory that the next piece of work needs, for the kernel to fetch during this one.
#pragma once

#include <initializer_list>
#include <iterator>

#include "kernels/contraction.hpp"

namespace treadle {

/// A block of a matrix. It is empty unless rows or columns are contiguous.
inline PrefetchRange range_of(const Matrix& matrix, Index rows, Index columns) {
  if (!matrix || rows <= 0 || columns <= 0) return {};
  if (matrix.column_stride != 1) {
    return matrix.row_stride == 1 ? range_of(matrix.transposed(), columns, rows) : PrefetchRange{};
  }
  const Index bytes = columns * element_bytes(matrix.type);
  const Index gap = matrix.row_bytes() - bytes;
  if (gap >= 0 && gap < cache_line_bytes) return {matrix.data, 1, rows * matrix.row_bytes(), 0};
  return {matrix.data, rows, bytes, matrix.row_bytes()};
}

/// One of `parts` pieces of it.
inline PrefetchRange part_of(const PrefetchRange& whole, Index parts, Index part) {
  if (whole.runs == 1) {
    const Range bytes = even_part(whole.run_bytes, parts, part, cache_line_bytes);
    return {whole.run + bytes.begin, 1, bytes.size(), 0};
  }
  const Range runs = even_part(whole.runs, parts, part);
  return {whole.run + runs.begin * whole.run_stride, runs.size(), whole.run_bytes,
          whole.run_stride};
}

/// Fetches up to four ranges in order, spread over that many of a kernel's slots.
inline Prefetcher make_prefetcher(Index slots, std::initializer_list<PrefetchRange> ranges) {
  Prefetcher made;
  // More at once would fill the queue of misses, and stall the loads that are needed now.
  constexpr Index most_bytes = 10 * cache_line_bytes;
  Index bytes = 0;
  for (auto range = std::rbegin(ranges); range != std::rend(ranges); ++range) {
    if (range->runs <= 0 || range->run_bytes <= 0) continue;
    if (made.current.runs > 0) made.later[made.later_count++] = made.current;
    made.current = *range;
    bytes += range->runs * range->run_bytes;
  }
  if (bytes == 0 || slots == 0) return {};
  // A slot ends with its run, so short runs need more than their share.
  const auto fits = [&] {
    Index needed = 0;
    for (const PrefetchRange& range : ranges) {
      needed += range.runs * ceil_div(range.run_bytes, made.bytes_per_slot);
    }
    return needed <= slots;
  };
  made.bytes_per_slot = smaller(most_bytes, round_up(ceil_div(bytes, slots), cache_line_bytes));
  while (made.bytes_per_slot < most_bytes && !fits()) made.bytes_per_slot += cache_line_bytes;
  made.begin_run();
  return made;
}

}  // namespace treadle
