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

  /// The main loop, over a block that tiles of one shape cover.
  template <int Rows, int Vectors>
  TREADLE_INLINE static void for_each_tile(const Contraction& work, Range rows, Range columns,
                                           Prefetcher& prefetcher) {
    constexpr int sure_rows = Rows - G::row_unit + 1;
    const Index groups = ceil_div(work.depth, Method::b.group);
    for (Index row = rows.begin; row < rows.end; row += Rows) {
      const std::byte* a[Rows / G::row_unit];
      float* sums[Rows];
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const RowPlace place = G::place_of(work, row + r);
        if (r % G::row_unit == 0) a[r / G::row_unit] = work.a.data + place.a;
        sums[r] = work.sums + place.sums;
      }
      const std::byte* b = work.b.data + columns.begin / Method::b.width * work.b.panel_bytes +
                           Method::b.group_bytes(columns.begin % Method::b.width);
      for (Index column = columns.begin; column < columns.end; column += Vectors * G::lanes) {
        typename Method::template Tile<Rows, Vectors> tile{};
        for (const Term* term = work.terms; term != work.terms + work.term_count; ++term) {
          add_term<Rows, Vectors>(tile, work, a, term->a, b + term->b, groups, prefetcher);
        }
        TileOutput<Method, Rows, Vectors, sure_rows>::write(work, {sums, row, column}, tile);
        b += Vectors / G::panel_vectors * work.b.panel_bytes;
      }
    }
  }

  /// The loop over the depth.
  template <int Rows, int Vectors, class Tile>
  TREADLE_INLINE static void add_term(Tile& tile, const Contraction& work,
                                      const std::byte* const* a, Index a_offset, const std::byte* b,
                                      Index groups, Prefetcher& prefetcher) {
    // Lower tiles read several panels at once, which the hardware's prefetcher keeps up with.
    constexpr bool reads_one_stream = Vectors == G::panel_vectors && 2 * Rows > G::tile_rows;
    constexpr int groups_per_slot = Method::b.slot_groups();
    constexpr int lines_per_slot = groups_per_slot * Vectors * G::b_vector_bytes / cache_line_bytes;
    const Index a_step = work.a.group_bytes;
    const Index b_step = work.b.group_bytes;
    const Index b_panel = work.b.panel_bytes;
    const auto step = [&](Index a_shift) TREADLE_LAMBDA {
      tile.step([&](int r) TREADLE_LAMBDA { return a[r] + a_offset + a_shift; },
                [&](int v) TREADLE_LAMBDA {
                  return b + v / G::panel_vectors * b_panel +
                         v % G::panel_vectors * G::b_vector_bytes;
                });
      hide_from_optimizer(b += b_step);
    };
    for (; a_step == G::dense_a_step && groups >= groups_per_slot; groups -= groups_per_slot) {
      prefetcher.prefetch_next<reads_one_stream ? lines_per_slot : 0>(b);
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
  }

  template <int Rows, int Vectors>
  [[gnu::noinline]] static void run_tiles(const Contraction& work, Range rows, Range columns,
                                          Prefetcher& prefetcher) {
    for_each_tile<Rows, Vectors>(work, rows, columns, prefetcher);
  }

  /// Below this depth, a tile lasts so few cycles that setting it up shows.
  static constexpr Index short_depth = 64;

  /// One column of such tiles. The loop works on a copy, which no store can change and whose
  /// constants fold, so that the set-up moves out of it.
  template <int Rows, int Vectors, bool HasOffsets>
  [[gnu::noinline]] static void run_short_tiles(const Contraction& given, Range rows, Range columns,
                                                Prefetcher& prefetcher) {
    Contraction work = given;
    work.accumulate = work.rows_overlap = false;
    work.residual = nullptr;
    if constexpr (!HasOffsets) {
      work.places = nullptr;
      work.terms = &no_offsets;
      work.term_count = 1;
    }
    for_each_tile<Rows, Vectors>(work, rows, {columns.begin, columns.begin + 1}, prefetcher);
  }

  template <int Rows, int Vectors>
  TREADLE_INLINE static auto choose_loop(const Contraction& work, Index columns) {
    if constexpr (Isa::is_tuned && Rows == G::tile_rows && Method::b.type == DataType::f32) {
      if (columns == Index{Vectors} * G::lanes && work.depth * work.term_count < short_depth &&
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
    if (end > column) {
      choose_loop<Rows, Vectors>(work, end - column)(work, rows, {column, end}, prefetcher);
    }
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
