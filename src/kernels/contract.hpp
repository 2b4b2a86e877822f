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
    if constexpr (Vectors <= Rows) {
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

  static constexpr PanelLayout a{DataType::f32, 1, 1};
  static constexpr PanelLayout b{BType, Isa::panel_vectors * Isa::lanes, 1};

  TREADLE_INLINE static auto load_a(const void* address) { return Isa::load_factor(address); }
  TREADLE_INLINE static Vec load_b(const void* address) { return load<Isa, BType>(address); }
  TREADLE_INLINE static Vec add(Vec b_values, auto a_value, Vec sum) {
    return Isa::fma_factor(b_values, a_value, sum);
  }
};

TREADLE_INLINE void take_turn(Lookahead& ahead) {
  if (ahead.runs <= 0) return;
  const Index end = smaller(ahead.offset + ahead.bytes_per_turn, ahead.run_bytes);
  constexpr int into_l2 = 2;
  for (Index offset = ahead.offset; offset < end; offset += cache_line_bytes) {
    __builtin_prefetch(ahead.run + offset, 0, into_l2);
  }
  ahead.offset = end;
  if (end == ahead.run_bytes) {
    ahead.offset = 0;
    ahead.run += ahead.run_stride;
    --ahead.runs;
  }
}

template <class Method>
class Contractor {
  using Isa = typename Method::Isa;
  using Vec = typename Isa::Vec;
  static constexpr int lanes = Isa::lanes;
  static constexpr int panel_vectors = Method::b.width / lanes;
  static constexpr Index vector_bytes = element_bytes(Method::b.type) * Method::b.group * lanes;
  static constexpr int row_unit = Method::a.width;
  /// A shorter tile ends before its sums could be fetched.
  static constexpr Index long_tile_groups = 64;

 public:
  static void contract(const Contraction& work) {
    Lookahead none;
    Lookahead& ahead = work.lookahead != nullptr ? *work.lookahead : none;
    // The last tiles share their rows evenly, since a tile of one or two rows waits for loads.
    constexpr Index full = Isa::tile_rows / row_unit;
    Index units = ceil_div(work.rows, row_unit);
    for (Index row = 0; units > 0;) {
      const Index height = units >= full * full ? full : ceil_div(units, ceil_div(units, full));
      run_rows<Isa::tile_rows>(work, row, height * row_unit, ahead);
      row += height * row_unit;
      units -= height;
    }
  }

 private:
  template <int Rows>
  TREADLE_INLINE static void run_rows(const Contraction& work, Index row, Index rows,
                                      Lookahead& ahead) {
    if (rows == Rows) {
      run_columns<Rows, Isa::tile_vectors(Rows)>(work, row, 0, ahead);
    } else if constexpr (Rows > row_unit) {
      run_rows<Rows - row_unit>(work, row, rows, ahead);
    }
  }

  /// Covers the columns with the widest tiles, then the rest with narrower ones.
  template <int Rows, int Vectors>
  TREADLE_INLINE static void run_columns(const Contraction& work, Index row, Index column,
                                         Lookahead& ahead) {
    const Index tiles = (work.columns - column + lanes - 1) / (Index{Vectors} * lanes);
    const Index end = column + tiles * Vectors * lanes;
    if (tiles > 0) run_tiles<Rows, Vectors>(work, row, {column, end}, ahead);
    constexpr int narrower = Vectors > panel_vectors ? panel_vectors : Vectors - 1;
    if constexpr (narrower > 0) {
      if (end < work.columns) run_columns<Rows, narrower>(work, row, end, ahead);
    }
  }

  template <int Rows, int Vectors>
  [[gnu::noinline]] static void run_tiles(const Contraction& work, Index row, Range columns,
                                          Lookahead& ahead) {
    const std::byte* const a = work.a.data + row / row_unit * work.a.panel_bytes;
    const std::byte* b = work.b.data + columns.begin / Method::b.width * work.b.panel_bytes;
    const Index groups = ceil_div(work.depth, Method::b.group);
    for (Index column = columns.begin; column < columns.end; column += Index{Vectors} * lanes) {
      if (groups >= long_tile_groups) prefetch_sums<Rows, Vectors>(work, row, column);
      typename Method::template Tile<Rows, Vectors> tile{};
      for (Index term = 0; term < work.term_count; ++term) {
        add_term<Rows>(tile, work, a + work.terms[term].a, b + work.terms[term].b, groups, ahead);
      }
      write<Rows, Vectors>(work, row, column, tile);
      b += Vectors / panel_vectors * work.b.panel_bytes;
    }
  }

  template <int Rows, int Vectors>
  TREADLE_INLINE static void prefetch_sums(const Contraction& work, Index row, Index column) {
    for (Index r = 0; r < Rows; ++r) {
      const float* sums = work.sums + (row + r) * work.sums_stride + column;
      TREADLE_UNROLL
      for (int i = 0; i < Vectors * lanes; i += cache_line_bytes / 4) __builtin_prefetch(sums + i);
    }
  }

  template <int Rows, class Tile>
  TREADLE_INLINE static void add_term(Tile& tile, const Contraction& work, const std::byte* a,
                                      const std::byte* b, Index groups, Lookahead& ahead) {
    const Index a_step = work.a.group_bytes;
    const Index b_step = work.b.group_bytes;
    const Index a_panel = work.a.panel_bytes;
    const Index b_panel = work.b.panel_bytes;
    // Rows are addressed from two pointers, which x86 can scale by 1 and 2 for free.
    constexpr bool has_lower = Rows / row_unit > 3;
    const std::byte* lower = has_lower ? a + 3 * a_panel : nullptr;
    const auto step = [&]() TREADLE_LAMBDA {
      tile.step([&](int r) TREADLE_LAMBDA { return (r < 3 ? a : lower) + r % 3 * a_panel; },
                [&](int v) TREADLE_LAMBDA {
                  return b + v / panel_vectors * b_panel + v % panel_vectors * vector_bytes;
                });
      a += a_step;
      b += b_step;
      // Hides the pointers' progression, or g++ gives each unrolled load a register of its own.
      asm("" : "+r"(a), "+r"(b));
      if constexpr (has_lower) {
        lower += a_step;
        asm("" : "+r"(lower));
      }
    };
    for (; groups >= groups_per_turn; groups -= groups_per_turn) {
      take_turn(ahead);
      TREADLE_UNROLL
      for (int i = 0; i < groups_per_turn; ++i) step();
    }
    for (; groups > 0; --groups) step();
  }

  template <int Rows, int Vectors, class Tile>
  TREADLE_INLINE static void write(const Contraction& work, Index row, Index column,
                                   const Tile& tile) {
    const Index rows = row_unit == 1 ? Rows : work.rows - row;
    const Index last_count = work.columns - column - Index{Vectors - 1} * lanes;
    const Index sums_stride = work.sums_stride;
    const Index addend_stride = work.addend_stride;
    const float* addend = work.addend ? work.addend + row * addend_stride + column : nullptr;
    const auto write_all = [&](Index count_of_last, const auto& add) TREADLE_LAMBDA {
      float* sums = work.sums + row * sums_stride + column;
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        if (r >= rows) break;
        TREADLE_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Index count = v == Vectors - 1 ? count_of_last : lanes;
          store<Isa>(sums + v * lanes, add(tile.sum(r, v), r, v, count), count);
        }
        sums += sums_stride;
      }
    };
    if (last_count < lanes || (addend != nullptr && addend_stride != 0)) {
      write_all(last_count, [&](Vec sum, int r, int v, Index count) TREADLE_LAMBDA {
        return addend ? sum + load<Isa>(addend + r * addend_stride + v * lanes, count) : sum;
      });
    } else if (addend != nullptr) {
      Vec bias[Vectors];
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) bias[v] = load<Isa>(addend + v * lanes);
      write_all(lanes, [&](Vec sum, int, int v, Index) TREADLE_LAMBDA { return sum + bias[v]; });
    } else {
      write_all(lanes, [](Vec sum, int, int, Index) TREADLE_LAMBDA { return sum; });
    }
  }
};

}  // namespace treadle::kernels
