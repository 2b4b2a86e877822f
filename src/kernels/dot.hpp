// Dot products: the contraction for a few rows on plain weights, which it reads once and in place.
#pragma once

#include "kernels/access.hpp"
#include "kernels/contraction.hpp"

namespace treadle::kernels {

template <class Isa, DataType BType, DataType Rounding>
class DotProducts {
  using Vec = typename Isa::Vec;
  using Quad = typename VectorOf<float, 4>::type;
  static constexpr int tile_columns = 4;

 public:
  static void contract(const Contraction& work) {
    if (work.columns == 1) return run_lone_column(work);
    constexpr Index full = Isa::dot_rows;
    const Index step = streams_a(work) ? work.columns : tile_columns;
    for (Index first = 0; first < work.columns; first += step) {
      for (Index row = 0; row < work.rows;) {
        const Index left = work.rows - row;
        const Index height = left >= full * full ? full : ceil_div(left, ceil_div(left, full));
        for (Index column = first; column < first + step; column += tile_columns) {
          for (Index slot = 0; work.prefetcher != nullptr && slot < tile_columns; ++slot) {
            work.prefetcher->prefetch_next();
          }
          run_rows<Isa::dot_rows>(work, row, height, column);
        }
        row += height;
      }
    }
  }

 private:
  /// The larger factor passes once, and its next tile is fetched meanwhile: each row or column is
  /// too short for the hardware's prefetcher to catch up with.
  TREADLE_INLINE static bool streams_a(const Contraction& work) { return work.rows > work.columns; }

  template <int Rows>
  TREADLE_INLINE static void run_rows(const Contraction& work, Index row, Index rows,
                                      Index column) {
    if (rows == Rows) {
      run_tile<Rows>(work, row, column);
    } else if constexpr (Rows > 1) {
      run_rows<Rows - 1>(work, row, rows, column);
    }
  }

  TREADLE_INLINE static Vec load_b(const std::byte* column, Index k, Index count) {
    const Vec values = Isa::in_register(load<Isa, BType>(column + k * element_bytes(BType), count));
    return round_to<Isa, Rounding>(values);
  }

  /// Four rows take the places of a tile's columns, and share the adding up of their lanes.
  [[gnu::noinline]] static void run_lone_column(const Contraction work) {
    // Long rows would push the next tile's out of L1 before their use.
    constexpr Index longest_short_row = 2 * kib;
    const Index ahead = work.depth * 4 <= longest_short_row ? tile_columns * work.a.panel_bytes
                                                            : 8 * cache_line_bytes;
    for (Index row = 0; row < work.rows; row += tile_columns) {
      const Index rows = smaller(tile_columns, work.rows - row);
      const std::byte* a[tile_columns];
      TREADLE_UNROLL
      for (int r = 0; r < tile_columns; ++r) {
        a[r] = work.a.data + (row + smaller(r, rows - 1)) * work.a.panel_bytes;
      }
      Vec sums[tile_columns] = {};
      for_each_vector<Isa>(work.depth, [&](Index k, Index count) TREADLE_LAMBDA {
        const Vec b_values = load_b(work.b.data, k, count);
        TREADLE_UNROLL
        for (int r = 0; r < tile_columns; ++r) {
          __builtin_prefetch(a[r] + k * 4 + ahead);
          sums[r] = Isa::fma(load<Isa>(a[r] + k * 4, count), b_values, sums[r]);
        }
      });
      const Quad totals = add_lanes(sums);
      TREADLE_UNROLL
      for (int r = 0; r < tile_columns; ++r) {
        if (r >= rows) break;
        float* result = work.sums + (row + r) * work.sums_stride;
        const float* addend = work.accumulate ? result : work.bias;
        *result = addend ? totals[r] + *addend : totals[r];
      }
    }
  }

  template <int Rows>
  [[gnu::noinline]] static void run_tile(const Contraction& work, Index row, Index column) {
    const Index columns = smaller(tile_columns, work.columns - column);
    const std::byte* a = work.a.data + row * work.a.panel_bytes;
    const std::byte* b[tile_columns];
    // Past the last column, the tile repeats it.
    TREADLE_UNROLL
    for (int c = 0; c < tile_columns; ++c) {
      b[c] = work.b.data + (column + smaller(c, columns - 1)) * work.b.panel_bytes;
    }
    const bool fetches_a = streams_a(work);
    const Index next_tile =
        fetches_a ? Rows * work.a.panel_bytes : tile_columns * work.b.panel_bytes;

    Vec sums[Rows][tile_columns] = {};
    for_each_vector<Isa>(work.depth, [&](Index k, Index count) TREADLE_LAMBDA {
      Vec a_values[Rows];
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const std::byte* values = a + r * work.a.panel_bytes + k * 4;
        if (fetches_a) __builtin_prefetch(values + next_tile);
        a_values[r] = load<Isa>(values, count);
      }
      TREADLE_UNROLL
      for (int c = 0; c < tile_columns; ++c) {
        if (!fetches_a) __builtin_prefetch(b[c] + k * element_bytes(BType) + next_tile);
        const Vec b_values = load_b(b[c], k, count);
        TREADLE_UNROLL
        for (int r = 0; r < Rows; ++r) sums[r][c] = Isa::fma(a_values[r], b_values, sums[r][c]);
      }
    });

    TREADLE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Quad totals = add_lanes(sums[r]);
      float* result = work.sums + (row + r) * work.sums_stride + column;
      const float* addend = work.accumulate ? result : work.bias ? work.bias + column : nullptr;
      for (Index c = 0; c < columns; ++c) result[c] = addend ? totals[c] + addend[c] : totals[c];
    }
  }

  /// The sum of the lanes of each of four vectors.
  TREADLE_INLINE static Quad add_lanes(const Vec (&vectors)[tile_columns]) {
    const auto fold = [](Vec x, Vec y) TREADLE_LAMBDA {
      return zip<Isa, 4, 1, 0>(x, y) + zip<Isa, 4, 1, 1>(x, y);
    };
    Quad quads[Isa::lanes / 4];
    store_bytes(quads, fold(fold(vectors[0], vectors[2]), fold(vectors[1], vectors[3])));
    TREADLE_UNROLL
    for (int i = 1; i < Isa::lanes / 4; ++i) quads[0] += quads[i];
    return quads[0];
  }
};

}  // namespace treadle::kernels
