// The contraction kernel: a GEMM's innermost loops, once for every ISA and type.
//
//   for each row of tiles
//     for each tile of that row
//       for each term, and each group of its depth:  sums += a column of A * a row of B
//       add the bias and the residual, and store
#pragma once

#include "kernels/register_tile.hpp"
#include "kernels/tall_tiles.hpp"
#include "kernels/tile_output.hpp"

namespace treadle::kernels {

template <class Method>
class Contractor {
  using Isa = typename Method::Isa;
  using G = Geometry<Method>;

  /// Few rows on quantised weights wait for memory, which delivers several long streams fastest. So
  /// the panels of such a tile are not neighbours: each walks through a stripe of the columns.
  static consteval int stripes_of(int vectors) {
    return G::is_quantized && vectors > G::panel_vectors ? vectors / G::panel_vectors : 1;
  }

  /// The main loop, over a block that tiles of one shape cover.
  template <int Rows, int Vectors>
  TREADLE_INLINE static void for_each_tile(const Contraction& work, Range rows, Range columns,
                                           Prefetcher& prefetcher) {
    constexpr int sure_rows = Rows - G::row_unit + 1;
    const Index groups =
        G::is_narrow ? work.depth / Method::b.group : ceil_div(work.depth, Method::b.group);
    for (Index row = rows.begin; row < rows.end; row += Rows) {
      const std::byte* a[Rows / G::row_unit];
      float* sums[Rows];
      G::template for_each_place<Rows>(work, row, rows.end, [&](int r, RowPlace at) TREADLE_LAMBDA {
        if (r % G::row_unit == 0) a[r / G::row_unit] = work.a.data + at.a;
        sums[r] = work.sums + at.sums;
      });
      const std::byte* b = work.b.data + columns.begin / Method::b.width * work.b.panel_bytes +
                           Method::b.group_bytes(columns.begin % Method::b.width);
      constexpr int stripes = stripes_of(Vectors);
      constexpr Index width = Index{Vectors / stripes} * G::lanes;
      const Index stripe_tiles = stripes == 1 ? 1 : columns.size() / (stripes * width);
      const Index end = stripes == 1 ? columns.end : columns.begin + stripe_tiles * width;
      for (Index column = columns.begin; column < end; column += width) {
        if constexpr (G::is_quantized) {
          if (prefetcher.stream_b) prefetch_lists<stripes>(work, column, stripe_tiles * width);
        }
        typename Method::template Tile<Rows, Vectors> tile{};
        for (const Term* term = work.terms; term != work.terms + work.term_count; ++term) {
          add_term<Rows, Vectors>(tile, work, a, term->a, b + term->b,
                                  stripe_tiles * work.b.panel_bytes, groups, prefetcher);
        }
        if constexpr (stripes == 1) {
          constexpr int results = G::is_narrow ? 1 : Vectors;
          TileOutput<Method, Rows, results, sure_rows>::write(work, {sums, row, column}, tile);
        } else {
          write_stripes<Rows, stripes>(work, {sums, row, column}, stripe_tiles * width, tile);
        }
        b += Vectors / stripes / G::panel_vectors * work.b.panel_bytes;
      }
    }
  }

  /// What ends a tile's sums is as cold as its weights, and too short for the hardware to follow.
  template <int Stripes>
  TREADLE_INLINE static void prefetch_lists(const Contraction& work, Index column, Index apart) {
    for (int stripe = 0; stripe < Stripes; ++stripe, column += apart) {
      for (Index at = column; at < column + Method::b.width;
           at += cache_line_bytes / sizeof(float)) {
        if (work.bias != nullptr) __builtin_prefetch(work.bias + at);
        if constexpr (Method::b.holds_integers()) {
          const Scaling& scaling = *work.scaling;
          if (scaling.column_scales == nullptr) return;
          __builtin_prefetch(scaling.column_sums + at);
          __builtin_prefetch(scaling.column_scales + at);
        }
      }
    }
  }

  /// Sums that a tile has left in memory.
  template <int Rows>
  struct PanelSums {
    typename Isa::Vec sums[Rows][G::panel_vectors];

    TREADLE_INLINE typename Isa::Vec sum(int row, int vector) const { return sums[row][vector]; }
  };

  template <int Rows, int Stripes, class Tile>
  TREADLE_INLINE static void write_stripes(const Contraction& work, TilePlace place,
                                           Index stripe_columns, const Tile& tile) {
    PanelSums<Rows> panels[Stripes];
    TREADLE_UNROLL
    for (int i = 0; i < Rows * Stripes * G::panel_vectors; ++i) {
      const int vector = i / Rows;
      panels[vector / G::panel_vectors].sums[i % Rows][vector % G::panel_vectors] =
          tile.sum(i % Rows, vector);
    }
#pragma GCC unroll 1
    for (const PanelSums<Rows>& panel : panels) {
      TileOutput<Method, Rows, G::panel_vectors>::write(work, place, panel);
      place.column += stripe_columns;
    }
  }

  /// The loop over the depth.
  template <int Rows, int Vectors, class Tile>
  TREADLE_INLINE static void add_term(Tile& tile, const Contraction& work,
                                      const std::byte* const* a, Index a_offset, const std::byte* b,
                                      Index b_panel, Index groups, Prefetcher& prefetcher) {
    // Lower tiles read several panels at once, which the hardware's prefetcher keeps up with.
    constexpr bool reads_one_stream = Vectors == G::panel_vectors && 2 * Rows > G::tile_rows;
    constexpr int groups_per_slot = Method::b.slot_groups();
    constexpr int lines_per_slot = groups_per_slot * Vectors * G::b_vector_bytes / cache_line_bytes;
    const Index a_step = work.a.group_bytes;
    const Index b_step = work.b.group_bytes;
    const auto step = [&](Index a_shift) TREADLE_LAMBDA {
      tile.step([&](int r) TREADLE_LAMBDA { return a[r] + a_offset + a_shift; },
                [&](int v) TREADLE_LAMBDA {
                  const std::byte* panel = b + v / G::panel_vectors * b_panel;
                  if constexpr (stripes_of(Vectors) > 1) hide_from_optimizer(panel);
                  return panel + v % G::panel_vectors * G::b_vector_bytes;
                });
      hide_from_optimizer(b += b_step);
    };
    for (; a_step == G::dense_a_step && groups >= groups_per_slot; groups -= groups_per_slot) {
      if constexpr (G::is_quantized) {
        constexpr Index bytes = groups_per_slot * Method::b.group_bytes(Method::b.width);
        // A few bytes more, such as flags, only leave a line out now and then.
        constexpr int lines = larger(1, (bytes + cache_line_bytes / 2) / cache_line_bytes);
        constexpr int stripes = stripes_of(Vectors);
        // The hardware's prefetcher keeps more misses in flight than software can, but only follows
        // a tile that is close behind its fetches. One with more work needs them to be further on.
        constexpr bool only_waits = Rows == 1 && Method::b.coding == Coding::whole;
        constexpr Index distance = only_waits ? 4 * cache_line_bytes : 3 * kib / stripes;
        prefetcher.prefetch_next_of_streams<stripes, lines, distance>(b, b_panel);
      } else {
        prefetcher.prefetch_next<reads_one_stream ? lines_per_slot : 0>(b);
      }
      TREADLE_UNROLL
      for (int i = 0; i < groups_per_slot; ++i) step(i * G::dense_a_step);
      hide_from_optimizer(a_offset += groups_per_slot * G::dense_a_step);
    }
    // The last few groups, or all those of a transposed A.
    for (; groups > 0; --groups) {
      if (groups % groups_per_slot == 0) prefetcher.prefetch_next();
      step(0);
      hide_from_optimizer(a_offset += a_step);
    }
    if constexpr (G::is_narrow) {
      if (const Index rest = work.depth & (Method::b.group - 1); rest != 0) {
        tile.partial_step([&](int r) TREADLE_LAMBDA { return a[r] + a_offset; }, b, rest);
      }
    }
  }

  template <int Rows, int Vectors>
  [[gnu::noinline]] static void run_tiles(const Contraction& work, Range rows, Range columns,
                                          Prefetcher& prefetcher) {
    for_each_tile<Rows, Vectors>(work, rows, columns, prefetcher);
  }

  /// Below this depth, a tile lasts so few cycles that setting it up shows.
  static constexpr Index short_depth = Index{64} * Method::b.group;

  /// The loop works on a copy, which no store can change and whose constants fold, so that the
  /// set-up moves out of it.
  template <int Rows, int Vectors, bool HasOffsets>
  [[gnu::noinline]] static void run_short_tiles(const Contraction& given, Range rows, Range columns,
                                                Prefetcher& prefetcher) {
    Contraction work = given;
    work.accumulate = work.rows_overlap = false;
    work.residual = nullptr;
    work.a.group_bytes = G::dense_a_step;
    if constexpr (!HasOffsets) {
      work.places = nullptr;
      work.terms = &no_offsets;
      work.term_count = 1;
    }
    // For a single column of tiles, the loop over columns folds too. Only the widest have more.
    if (Vectors < G::panel_vectors || columns.size() == Index{Vectors} * G::lanes) {
      for_each_tile<Rows, Vectors>(work, rows, {columns.begin, columns.begin + 1}, prefetcher);
    } else {
      for_each_tile<Rows, Vectors>(work, rows, columns, prefetcher);
    }
  }

  template <int Rows, int Vectors>
  TREADLE_INLINE static auto choose_loop(const Contraction& work) {
    if constexpr (Isa::is_tuned && Rows == G::tile_rows && Method::b.type == DataType::f32) {
      if (work.depth * work.term_count < short_depth && work.a.group_bytes == G::dense_a_step &&
          !work.accumulate && work.residual == nullptr) {
        const bool has_offsets = work.places != nullptr || work.term_count != 1 ||
                                 work.terms->a != 0 || work.terms->b != 0;
        return has_offsets ? run_short_tiles<Rows, Vectors, true>
                           : run_short_tiles<Rows, Vectors, false>;
      }
    }
    return run_tiles<Rows, Vectors>;
  }

  /// Covers the columns with the widest tiles, then the rest with narrower ones.
  template <int Rows, int Vectors = Method::tile_vectors(Rows)>
  TREADLE_INLINE static void cover_columns(const Contraction& work, Range rows, Index column,
                                           Prefetcher& prefetcher) {
    constexpr Index width = Index{Vectors} * G::lanes;
    const Index end = column + (work.columns - column + G::lanes - 1) / width * width;
    if (end > column) choose_loop<Rows, Vectors>(work)(work, rows, {column, end}, prefetcher);
    // A kernel that widens B goes without odd widths, which would seldom run.
    constexpr bool halves = Vectors > G::panel_vectors || Method::b.type != Method::a.type;
    constexpr int narrower = halves ? Vectors / 2 : Vectors - 1;
    if constexpr (narrower > 0) {
      if (end < work.columns) cover_columns<Rows, narrower>(work, rows, end, prefetcher);
    }
  }

  template <int Rows = G::tile_rows>
  static void cover_rows(const Contraction& work, Range rows, Index height,
                         Prefetcher& prefetcher) {
    if (height == Rows) {
      cover_columns<Rows>(work, rows, 0, prefetcher);
    } else if constexpr (Rows > G::row_unit) {
      cover_rows<Rows - G::row_unit>(work, rows, height, prefetcher);
    }
  }

 public:
  /// Cuts the rows into tiles of nearly equal height, since one of few rows would wait for loads.
  static void contract(const Contraction& work) {
    Prefetcher idle{};
    Prefetcher& prefetcher = work.prefetcher != nullptr ? *work.prefetcher : idle;
    Index first = 0;
    if constexpr (Method::has_tall_tiles) first = TallTiles<Method>::run(work);
    const Index units = ceil_div(work.rows - first, G::row_unit);
    const Index tiles = ceil_div(units, G::tile_rows / G::row_unit);
    if (tiles == 0) return;
    const Index height = ceil_div(units, tiles) * G::row_unit;
    const Index lower_height = height - G::row_unit;
    const Index lower_tiles = tiles * height / G::row_unit - units;
    const Index end = first + units * G::row_unit;
    const Index middle = end - lower_tiles * lower_height;
    cover_rows(work, {first, middle}, height, prefetcher);
    if (middle < end) cover_rows(work, {middle, end}, lower_height, prefetcher);
  }
};

}  // namespace treadle::kernels
