// The contraction kernel: one body for every ISA and type, over register tiles.
//
// A "tile" type holds the sums of Rows x Vectors in registers. It has `step`, which adds one group
// of depth, and `sum(row, vector)`. A "method" names a tile type and the layouts that it reads.
#pragma once

#include "kernels/access.hpp"
#include "kernels/contraction.hpp"

namespace treadle::kernels {

/// Multiplies one broadcast word of each row of A by vectors of B, as `Arithmetic` says.
template <class Arithmetic, int Rows, int Vectors>
struct BroadcastTile {
  using Isa = typename Arithmetic::Isa;
  using Vec = typename Isa::Vec;

  Vec sums[Rows][Vectors];

  TREADLE_INLINE Vec sum(int row, int vector) const { return sums[row][vector]; }

  /// Holds the shorter side in registers and streams the other, so that the tile fits.
  template <class A, class B>
  TREADLE_INLINE void step(const A& a_of_row, const B& b_of_vector) {
    if constexpr (Vectors == 1 && requires { &Arithmetic::add_from; }) {
      const Vec b = Arithmetic::load_b(b_of_vector(0));
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r][0] = Arithmetic::add_from(b, a_of_row(r), sums[r][0]);
    } else if constexpr (Vectors <= Rows) {
      Vec b[Vectors];
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) b[v] = Arithmetic::load_b(b_of_vector(v));
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const auto a = Arithmetic::load_a(a_of_row(r));
        TREADLE_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[r][v] = Arithmetic::add(b[v], a, sums[r][v]);
      }
    } else {
      decltype(Arithmetic::load_a(nullptr)) a[Rows];
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) a[r] = Arithmetic::load_a(a_of_row(r));
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec b = Arithmetic::load_b(b_of_vector(v));
        TREADLE_UNROLL
        for (int r = 0; r < Rows; ++r) sums[r][v] = Arithmetic::add(b, a[r], sums[r][v]);
      }
    }
  }
};

/// f32 multiply-adds, on a B of either type.
template <class TheIsa, DataType BType>
struct FmaMethod {
  using Isa = TheIsa;
  using Vec = typename Isa::Vec;
  template <int Rows, int Vectors>
  using Tile = BroadcastTile<FmaMethod, Rows, Vectors>;

  static consteval int tile_vectors(int rows) { return Isa::tile_vectors(rows); }

  static constexpr PanelLayout a{DataType::f32, 1, 1};
  static constexpr PanelLayout b{BType, Isa::panel_vectors * Isa::lanes, 1};

  TREADLE_INLINE static auto load_a(const void* address) { return Isa::load_factor(address); }
  TREADLE_INLINE static Vec load_b(const void* address) { return load<Isa, BType>(address); }
  TREADLE_INLINE static Vec add(Vec b_values, auto a_value, Vec sum) {
    return Isa::fma_factor(b_values, a_value, sum);
  }
  TREADLE_INLINE static Vec add_from(Vec b_values, const void* a_address, Vec sum) {
    return Isa::fma_factor_at(b_values, a_address, sum);
  }
};

/// Every instruction here counts: with two FMA pipes, a tile leaves a core few others to issue.
template <int LeadLines = 0>
TREADLE_INLINE void take_turn(Lookahead& ahead, const std::byte* b = nullptr) {
  const std::byte* line = ahead.next;
  if (line >= ahead.run_end) {
    if (LeadLines == 0 || !ahead.leads_b) return;
    // Into L1: on Zen 5, a stream from L3 that is fetched into L2 runs a third slower.
    constexpr Index lead_lines = 128;
    TREADLE_UNROLL
    for (int i = 0; i < LeadLines; ++i) __builtin_prefetch(b + (lead_lines + i) * cache_line_bytes);
    return;
  }
  const std::byte* end = line + ahead.bytes_per_turn;
  if (end < ahead.run_end) [[likely]] {
    ahead.next = end;
  } else {
    end = ahead.run_end;
    ahead.end_run();
  }
  do {
    fetch_ahead(line);
    line += cache_line_bytes;
  } while (line < end);
}

template <class Method>
class Contractor {
  using Isa = typename Method::Isa;
  using Vec = typename Isa::Vec;
  static constexpr int lanes = Isa::lanes;
  static constexpr int panel_vectors = Method::b.width / lanes;
  static constexpr Index vector_bytes = element_bytes(Method::b.type) * Method::b.group * lanes;
  static constexpr int row_unit = Method::a.width;
  static constexpr Index dense_a_step = element_bytes(Method::a.type) * Method::a.group * row_unit;
  /// A shorter tile ends before its sums could be fetched.
  static constexpr Index long_tile_groups = 64;
  static constexpr int narrow_steps = 8;
  /// The rows that a tile of this height is sure to have. It computes the others, but writes none.
  TREADLE_INLINE static constexpr int least_rows(int height) {
    if (row_unit > 1) return 0;
    return height == 12 ? 9 : height == 8 ? Isa::tile_rows + 1 : height;
  }

 public:
  static void contract(const Contraction& work) {
    Lookahead none{};
    Lookahead& ahead = work.lookahead != nullptr ? *work.lookahead : none;
    const Index first = run_narrow<panel_vectors / 2>(work);
    // The last tiles give up a row each, since a tile of one or two rows waits for loads.
    const Index units = ceil_div(work.rows - first, row_unit);
    const Index tiles = ceil_div(units, Isa::tile_rows / row_unit);
    if (tiles == 0) return;
    const Index height = ceil_div(units, tiles) * row_unit;
    const Index end = first + units * row_unit;
    const Index tall_end = end - (tiles * height / row_unit - units) * (height - row_unit);
    run_rows<Isa::tile_rows>(work, {first, tall_end}, height, ahead);
    if (tall_end < end) run_rows<Isa::tile_rows>(work, {tall_end, end}, height - row_unit, ahead);
  }

 private:
  TREADLE_INLINE static RowPlace place_of(const Contraction& work, Index row) {
    return work.places != nullptr
               ? work.places[row]
               : RowPlace{row / row_unit * work.a.panel_bytes, row * work.sums_stride};
  }

  /// Columns that fill at most half a panel leave too few sums in a tile to keep the FMA pipes
  /// busy, so they take taller tiles. Returns how many rows those have covered.
  template <int Vectors>
  TREADLE_INLINE static Index run_narrow(const Contraction& work) {
    if constexpr (Vectors > 0 && row_unit == 1) {
      if (work.columns <= Index{Vectors - 1} * lanes) return run_narrow<Vectors - 1>(work);
      if (work.columns > Index{Vectors} * lanes || work.a.group_bytes != dense_a_step ||
          work.depth * work.term_count < narrow_steps) {
        return 0;
      }
      // Two pipes take eight sums at a latency of four cycles, and Intel's second takes six.
      Index tall = 0;
      if (Vectors == 1 && work.depth * work.term_count >= long_tile_groups) {
        tall = rows_in_tiles_of(12, work.rows);
        // A few rows more make two lower tiles of about the same height.
        if (tall > 0 && tall < work.rows && work.rows - tall <= 4) tall -= 12;
        if (tall > 0) run_narrow_tiles<12, 1>(work, {0, tall});
      }
      const Index end = tall + rows_in_tiles_of(8, work.rows - tall);
      if (end > tall) run_narrow_tiles<8, Vectors>(work, {tall, end});
      return end;
    }
    return 0;
  }

  /// The last tile may be short of rows, if a lower one could not take them all.
  TREADLE_INLINE static Index rows_in_tiles_of(int height, Index rows) {
    return rows % height >= least_rows(height) ? rows : round_down(rows, height);
  }

  /// Each row advances a pointer of its own, since Intel's cores split a multiply-add whose address
  /// has an index. No slot is left to issue a lookahead's turns.
  template <int Rows, int Vectors>
  [[gnu::noinline]] static void run_narrow_tiles(const Contraction& work, Range rows) {
    const Index groups = ceil_div(work.depth, Method::b.group);
    for (Index row = rows.begin; row < rows.end; row += Rows) {
      const auto place = [&](int r) TREADLE_LAMBDA {
        return place_of(work, r < least_rows(Rows) ? row + r : smaller(row + r, rows.end - 1));
      };
      const std::byte* a[Rows];
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) a[r] = work.a.data + place(r).a;
      const auto advance = [&](Index bytes) TREADLE_LAMBDA {
        TREADLE_UNROLL
        for (const std::byte*& of_row : a) {
          of_row += bytes;
          asm("" : "+r"(of_row));
        }
      };
      typename Method::template Tile<Rows, Vectors> tile{};
      Index a_offset = 0;
      for (const Term* term = work.terms; term != work.terms + work.term_count; ++term) {
        advance(term->a - a_offset);
        const std::byte* b = work.b.data + term->b;
        const Index b_step = work.b.group_bytes;
        const auto steps = [&](Index count) TREADLE_LAMBDA {
          TREADLE_UNROLL
          for (int i = 0; i < narrow_steps; ++i) {
            if (i == count) break;
            tile.step([&](int r) TREADLE_LAMBDA { return a[r] + i * dense_a_step; },
                      [&](int v) TREADLE_LAMBDA { return b + v * vector_bytes; });
            b += b_step;
            asm("" : "+r"(b));
          }
        };
        Index left = groups;
        for (; left >= narrow_steps; left -= narrow_steps) {
          steps(narrow_steps);
          advance(narrow_steps * dense_a_step);
        }
        a_offset = term->a + (groups - left) * dense_a_step;
        steps(left);
      }
      // The sums' addresses are worked out only now, or they would crowd the rows out of registers.
      asm("" ::: "memory");
      float* sums[Rows];
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r] = work.sums + place(r).sums;
      write<Rows, Vectors>(work, sums, row, 0, tile);
    }
  }

  template <int Rows>
  static void run_rows(const Contraction& work, Range rows, Index height, Lookahead& ahead) {
    if (height == Rows) {
      run_columns<Rows, Method::tile_vectors(Rows)>(work, rows, 0, ahead);
    } else if constexpr (Rows > row_unit) {
      run_rows<Rows - row_unit>(work, rows, height, ahead);
    }
  }

  /// Covers the columns with the widest tiles, then the rest with narrower ones.
  template <int Rows, int Vectors>
  TREADLE_INLINE static void run_columns(const Contraction& work, Range rows, Index column,
                                         Lookahead& ahead) {
    const Index tiles = (work.columns - column + lanes - 1) / (Index{Vectors} * lanes);
    const Index end = column + tiles * Vectors * lanes;
    if (tiles > 0) choose_loop<Rows, Vectors>(work, tiles)(work, rows, {column, end}, ahead);
    constexpr int narrower = Vectors > panel_vectors ? Vectors / 2 : Vectors - 1;
    if constexpr (narrower > 0) {
      if (end < work.columns) run_columns<Rows, narrower>(work, rows, end, ahead);
    }
  }

  template <int Rows, int Vectors>
  TREADLE_INLINE static auto choose_loop(const Contraction& work, Index tiles_across) {
    if constexpr (Rows == Isa::tile_rows && Method::b.type == DataType::f32) {
      if (tiles_across == 1 && work.depth * work.term_count < long_tile_groups &&
          !work.accumulate && work.residual == nullptr) {
        const bool is_plain = work.places == nullptr && work.term_count == 1 &&
                              work.terms->a == 0 && work.terms->b == 0;
        return is_plain ? run_short_tiles<Rows, Vectors, true>
                        : run_short_tiles<Rows, Vectors, false>;
      }
    }
    return run_tiles<Rows, Vectors>;
  }

  /// One column of tiles, so short that setting each up would show. The loop works on a copy, which
  /// no store can change and whose constants fold, so that the set-up moves out of it.
  template <int Rows, int Vectors, bool Plain>
  [[gnu::noinline]] static void run_short_tiles(const Contraction& given, Range rows, Range columns,
                                                Lookahead& ahead) {
    Contraction work = given;
    work.accumulate = false;
    work.residual = nullptr;
    if constexpr (Plain) {
      work.places = nullptr;
      work.terms = &no_offsets;
      work.term_count = 1;
    }
    if (work.depth * work.term_count >= long_tile_groups) __builtin_unreachable();
    for (Index row = rows.begin; row < rows.end; row += Rows) {
      run_row_of_tiles<Rows, Vectors>(work, row, {columns.begin, columns.begin + 1}, ahead);
    }
  }

  template <int Rows, int Vectors>
  [[gnu::noinline]] static void run_tiles(const Contraction& work, Range rows, Range columns,
                                          Lookahead& ahead) {
    for (Index row = rows.begin; row < rows.end; row += Rows) {
      run_row_of_tiles<Rows, Vectors>(work, row, columns, ahead);
    }
  }

  template <int Rows, int Vectors>
  TREADLE_INLINE static void run_row_of_tiles(const Contraction& work, Index row, Range columns,
                                              Lookahead& ahead) {
    const std::byte* a[Rows / row_unit];
    float* sums[Rows];
    TREADLE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const RowPlace place = place_of(work, row + r);
      if (r % row_unit == 0) a[r / row_unit] = work.a.data + place.a;
      sums[r] = work.sums + place.sums;
    }
    const std::byte* b = work.b.data + columns.begin / Method::b.width * work.b.panel_bytes;
    const Index groups = ceil_div(work.depth, Method::b.group);
    for (Index column = columns.begin; column < columns.end; column += Index{Vectors} * lanes) {
      if (groups * work.term_count >= long_tile_groups) prefetch_sums<Rows, Vectors>(sums, column);
      typename Method::template Tile<Rows, Vectors> tile{};
      for (const Term* term = work.terms; term != work.terms + work.term_count; ++term) {
        add_term<Rows, Vectors>(tile, work, a, term->a, b + term->b, groups, ahead);
      }
      write<Rows, Vectors>(work, sums, row, column, tile);
      b += Vectors / panel_vectors * work.b.panel_bytes;
    }
  }

  template <int Rows, int Vectors>
  TREADLE_INLINE static void prefetch_sums(float* const* sums, Index column) {
    TREADLE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      TREADLE_UNROLL
      for (int i = 0; i < Vectors * lanes; i += cache_line_bytes / 4) {
        __builtin_prefetch(sums[r] + column + i);
      }
    }
  }

  template <int Rows, int Vectors, class Tile>
  TREADLE_INLINE static void add_term(Tile& tile, const Contraction& work,
                                      const std::byte* const* a, Index a_offset, const std::byte* b,
                                      Index groups, Lookahead& ahead) {
    constexpr bool may_lead = Vectors == panel_vectors && 2 * Rows > Isa::tile_rows;
    constexpr int lines_per_turn = groups_per_turn * Vectors * vector_bytes / cache_line_bytes;
    const Index a_step = work.a.group_bytes;
    const Index b_step = work.b.group_bytes;
    const Index b_panel = work.b.panel_bytes;
    // The empty statements hide the progressions, or g++ gives each load a register of its own.
    const auto step = [&](Index a_shift) TREADLE_LAMBDA {
      tile.step([&](int r) TREADLE_LAMBDA { return a[r] + a_offset + a_shift; },
                [&](int v) TREADLE_LAMBDA {
                  return b + v / panel_vectors * b_panel + v % panel_vectors * vector_bytes;
                });
      b += b_step;
      asm("" : "+r"(b));
    };
    for (; a_step == dense_a_step && groups >= groups_per_turn; groups -= groups_per_turn) {
      take_turn<may_lead ? lines_per_turn : 0>(ahead, b);
      TREADLE_UNROLL
      for (int i = 0; i < groups_per_turn; ++i) step(i * dense_a_step);
      a_offset += groups_per_turn * dense_a_step;
      asm("" : "+r"(a_offset));
    }
    // The last few groups, or all those of a transposed A.
    for (; groups > 0; --groups) {
      if (groups % groups_per_turn == 0) take_turn(ahead);
      step(0);
      a_offset += a_step;
      asm("" : "+r"(a_offset));
    }
  }

  template <int Rows, int Vectors, class Tile>
  TREADLE_INLINE static void write(const Contraction& work, float* const* sums, Index row,
                                   Index column, const Tile& tile) {
    const Index last_count = work.columns - column - Index{Vectors - 1} * lanes;
    const Index rows = work.rows - row;
    Vec values[Rows][Vectors];
    const auto for_all = [&](Index count_of_last, const auto& body) TREADLE_LAMBDA {
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        TREADLE_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          if (r >= least_rows(Rows) && r >= rows) continue;
          body(values[r][v], r, column + Index{v} * lanes,
               v == Vectors - 1 ? count_of_last : lanes);
        }
      }
    };
    const auto store_one = [&](Vec value, int r, Index at, Index count)
                               TREADLE_LAMBDA { store<Isa>(sums[r] + at, value, count); };
    TREADLE_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i)
      values[i / Vectors][i % Vectors] = tile.sum(i / Vectors, i % Vectors);
    if (work.accumulate) {
      for_all(last_count, [&](Vec& value, int r, Index at, Index count) TREADLE_LAMBDA {
        value += load<Isa>(sums[r] + at, count);
        store_one(value, r, at, count);
      });
      if (!work.bounds.apply) return;
    } else {
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if (work.bias == nullptr) break;
        const Vec bias =
            load<Isa>(work.bias + column + Index{v} * lanes, v == Vectors - 1 ? last_count : lanes);
        TREADLE_UNROLL
        for (int r = 0; r < Rows; ++r) values[r][v] += bias;
      }
      if (work.residual != nullptr) {
        for_all(last_count, [&](Vec& value, int r, Index at, Index count) TREADLE_LAMBDA {
          value += load<Isa>(work.residual + (row + r) * work.residual_stride + at, count);
        });
      }
    }
    if (work.bounds.apply) {
      const Vec min = Isa::splat(work.bounds.min);
      const Vec max = Isa::splat(work.bounds.max);
      for_all(lanes, [&](Vec& value, int, Index, Index)
                         TREADLE_LAMBDA { value = Isa::at_most(Isa::at_least(value, min), max); });
    }
    if (last_count < lanes) {
      for_all(last_count, store_one);
    } else {
      for_all(lanes, store_one);
    }
  }
};

}  // namespace treadle::kernels
