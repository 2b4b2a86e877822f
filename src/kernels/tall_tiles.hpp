// The contraction for columns that fill at most half a panel. An ordinary tile would then hold too
// few sums to keep the FMA pipes busy, so these tiles have more rows.
#pragma once

#include "kernels/register_tile.hpp"
#include "kernels/tile_output.hpp"

namespace treadle::kernels {

template <class Method>
class TallTiles {
  using Isa = typename Method::Isa;
  using G = Geometry<Method>;

  /// Two pipes at a latency of four cycles take eight sums.
  static constexpr int tall_rows = 8;
  /// Shallower tiles overlap in the core, and are bound by their set-up rather than by latency.
  static constexpr Index least_tall_depth = 24;
  /// Intel's second AVX-512 pipe has a latency of six. Only a deep tile repays so many row
  /// pointers.
  static constexpr int taller_rows = 12;
  static constexpr Index least_taller_depth = 64;
  static constexpr int unrolled_steps = 8;

 public:
  /// Returns how many rows it has covered, from the first on.
  template <int Vectors = G::panel_vectors / 2>
  TREADLE_INLINE static Index run(const Contraction& work) {
    if constexpr (Vectors > 1) {
      if (work.columns <= Index{Vectors - 1} * G::lanes) return run<Vectors - 1>(work);
    }
    const Index depth = work.depth * work.term_count;
    if (work.columns > Index{Vectors} * G::lanes || work.a.group_bytes != G::dense_a_step ||
        depth < least_tall_depth) {
      return 0;
    }
    Index done = 0;
    if constexpr (Vectors == 1 && Isa::fma_chains > tall_rows) {
      if (depth >= least_taller_depth) done = rows_for_taller_tiles(work.rows);
      if (done > 0) run_tiles<taller_rows, 1>(work, {0, done});
    }
    Index end = done + rows_in_tiles_of(tall_rows, work.rows - done);
    // A rest of too few sums would wait for itself. With the last tile's rows, it fills two lower.
    const Index rest = work.rows - end;
    if (Vectors > 1 && end > done && rest > 0 && rest * Vectors < tall_rows) end -= tall_rows;
    if (end > done) run_tiles<tall_rows, Vectors>(work, {done, end});
    return end;
  }

 private:
  /// The last tile may be short of rows, as long as the next lower one could not take them all.
  TREADLE_INLINE static constexpr int least_rows(int height) {
    return (height == taller_rows ? tall_rows : Isa::tile_rows) + 1;
  }

  TREADLE_INLINE static Index rows_in_tiles_of(int height, Index rows) {
    return rows % height >= least_rows(height) ? rows : round_down(rows, height);
  }

  /// If the last one and the rows after it fit two lower tiles, those take them.
  TREADLE_INLINE static Index rows_for_taller_tiles(Index rows) {
    const Index covered = rows_in_tiles_of(taller_rows, rows);
    const bool has_short_rest = covered < rows && taller_rows + rows - covered <= 2 * tall_rows;
    return covered > 0 && has_short_rest ? covered - taller_rows : covered;
  }

  /// Each row advances a pointer of its own, since Intel's cores split a multiply-add whose address
  /// has an index. No issue slot is left for prefetching.
  template <int Rows, int Vectors>
  [[gnu::noinline]] static void run_tiles(const Contraction& work, Range rows) {
    const Index groups = ceil_div(work.depth, Method::b.group);
    for (Index row = rows.begin; row < rows.end; row += Rows) {
      const auto for_each_place = [&](const auto& visit) TREADLE_LAMBDA {
        G::template for_each_place<Rows, least_rows(Rows)>(work, row, rows.end, visit);
      };
      const std::byte* a[Rows];
      for_each_place([&](int r, RowPlace at) TREADLE_LAMBDA { a[r] = work.a.data + at.a; });
      const auto advance = [&](Index bytes) TREADLE_LAMBDA {
        TREADLE_UNROLL
        for (const std::byte*& of_row : a) hide_from_optimizer(of_row += bytes);
      };
      typename Method::template Tile<Rows, Vectors> tile{};
      Index a_offset = 0;
      for (const Term* term = work.terms; term != work.terms + work.term_count; ++term) {
        advance(term->a - a_offset);
        const std::byte* b = work.b.data + term->b;
        const Index b_step = work.b.group_bytes;
        const auto steps = [&](Index count) TREADLE_LAMBDA {
          TREADLE_UNROLL
          for (int i = 0; i < unrolled_steps; ++i) {
            if (i == count) break;
            tile.step([&](int r) TREADLE_LAMBDA { return a[r] + i * G::dense_a_step; },
                      [&](int v) TREADLE_LAMBDA { return b + v * G::b_vector_bytes; });
            hide_from_optimizer(b += b_step);
          }
        };
        Index left = groups;
        for (; left >= unrolled_steps; left -= unrolled_steps) {
          steps(unrolled_steps);
          advance(unrolled_steps * G::dense_a_step);
        }
        a_offset = term->a + (groups - left) * G::dense_a_step;
        steps(left);
      }
      // The sums' addresses are worked out only now, or they would crowd the rows out of registers.
      asm("" ::: "memory");
      float* sums[Rows];
      for_each_place([&](int r, RowPlace at) TREADLE_LAMBDA { sums[r] = work.sums + at.sums; });
      TileOutput<Method, Rows, Vectors, least_rows(Rows)>::write(work, {sums, row, 0}, tile);
    }
  }
};

}  // namespace treadle::kernels
