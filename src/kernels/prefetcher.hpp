// Software prefetching, which the contraction kernel issues between its multiply-adds. The
// hardware's prefetcher does not follow the six rows of a tile at once.
#pragma once

#include <cstddef>

#include "base/arithmetic.hpp"

namespace treadle {

/// Asks for a cache line to be brought into L2. The address may be anything.
TREADLE_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Memory, as equal runs.
struct PrefetchRange {
  const std::byte* run = nullptr;
  Index runs = 0;
  Index run_bytes = 0;
  Index run_stride = 0;
};

/// A cursor through the memory that the caller needs next. A kernel leaves it where it stopped.
struct Prefetcher {
  const std::byte* next = nullptr;
  const std::byte* run_end = nullptr;
  Index bytes_per_slot = 0;
  PrefetchRange current;
  Index later_count = 0;
  PrefetchRange later[3];  ///< The last comes first.
  /// With no range to fetch, keep a little ahead of B, which comes from afar and is read once.
  bool stream_b = false;

  /// Fills one slot. The kernel is at `b`, and reads `StreamLines` cache lines until the next.
  /// Every instruction here counts: with two FMA pipes, a tile leaves a core few others to issue.
  template <int StreamLines = 0>
  TREADLE_INLINE void prefetch_next(const std::byte* b = nullptr) {
    prefetch_next_or([&]() __attribute__((always_inline)) {
      if (StreamLines > 0 && stream_b) prefetch_stream<StreamLines, 8 * kib>(b);
    });
  }

  /// The same for a kernel that reads so many lines of each of several streams, `apart` bytes
  /// apart.
  template <int Streams, int Lines, Index DistanceBytes>
  TREADLE_INLINE void prefetch_next_of_streams(const std::byte* b, Index apart) {
    prefetch_next_or([&]() __attribute__((always_inline)) {
      if (!stream_b) return;
#pragma GCC unroll 32
      for (int i = 0; i < Streams; ++i) prefetch_stream<Lines, DistanceBytes>(b + i * apart);
    });
  }

  TREADLE_INLINE void begin_run() {
    next = current.run;
    run_end = current.runs > 0 ? next + current.run_bytes : next;
  }

 private:
  template <class Otherwise>
  TREADLE_INLINE void prefetch_next_or(const Otherwise& otherwise) {
    const std::byte* line = next;
    if (line >= run_end) return otherwise();
    const std::byte* end = line + bytes_per_slot;
    if (end < run_end) [[likely]] {
      next = end;
    } else {
      end = run_end;
      end_run();
    }
    do {
      prefetch_to_l2(line);
      line += cache_line_bytes;
    } while (line < end);
  }

  TREADLE_INLINE void end_run() {
    current.run += current.run_stride;
    if (--current.runs == 0 && later_count > 0) {
      __builtin_memcpy(&current, &later[--later_count], sizeof current);
    }
    begin_run();
  }

  /// Into L1: on Zen 5, a stream from L3 that is fetched into L2 runs a third slower.
  template <int Lines, Index DistanceBytes>
  TREADLE_INLINE static void prefetch_stream(const std::byte* b) {
#pragma GCC unroll 32
    for (int i = 0; i < Lines; ++i) __builtin_prefetch(b + DistanceBytes + i * cache_line_bytes);
  }
};

}  // namespace treadle
