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
  static constexpr int lanes = Isa::lanes;
  static constexpr int panel_vectors = Method::b.width / lanes;
  static constexpr Index vector_bytes = element_bytes(Method::b.type) * Method::b.group * lanes;
  static constexpr int row_unit = Method::a.width;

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
    for (; work.columns - column > Index{Vectors - 1} * lanes; column += Index{Vectors} * lanes) {
      run_tile<Rows, Vectors>(work, row, column, ahead);
    }
    constexpr int narrower = Vectors > panel_vectors ? panel_vectors : Vectors - 1;
    if constexpr (narrower > 0) {
      if (column < work.columns) run_columns<Rows, narrower>(work, row, column, ahead);
    }
  }

  template <int Rows, int Vectors>
  [[gnu::noinline]] static void run_tile(const Contraction& work, Index row, Index column,
                                         Lookahead& ahead) {
    typename Method::template Tile<Rows, Vectors> tile{};
    const Index a_step = work.a.group_bytes;
    const Index b_step = work.b.group_bytes;
    const Index a_panel = work.a.panel_bytes;
    const Index b_panel = work.b.panel_bytes;
    for (Index index = 0; index < work.term_count; ++index) {
      const Term term = work.terms != nullptr ? work.terms[index] : Term{0, 0};
      // Rows are addressed from two pointers, which x86 can scale by 1 and 2 for free.
      const std::byte* upper = work.a.data + term.a + row / row_unit * a_panel;
      const std::byte* lower = Rows / row_unit > 3 ? upper + 3 * a_panel : upper;
      const std::byte* b = work.b.data + term.b + column / Method::b.width * b_panel;
      const auto step = [&]() TREADLE_LAMBDA {
        tile.step([&](int r) TREADLE_LAMBDA { return (r < 3 ? upper : lower) + r % 3 * a_panel; },
                  [&](int v) TREADLE_LAMBDA {
                    return b + v / panel_vectors * b_panel + v % panel_vectors * vector_bytes;
                  });
        upper += a_step;
        lower += a_step;
        b += b_step;
        // Hides the pointers' progression, or g++ gives each unrolled load a register of its own.
        asm("" : "+r"(upper), "+r"(lower), "+r"(b));
      };
      Index groups = ceil_div(work.depth, Method::b.group);
      for (; groups >= groups_per_turn; groups -= groups_per_turn) {
        take_turn(ahead);
        TREADLE_UNROLL
        for (int i = 0; i < groups_per_turn; ++i) step();
      }
      for (; groups > 0; --groups) step();
    }
    write<Rows, Vectors>(work, row, column, tile);
  }

  template <int Rows, int Vectors, class Tile>
  TREADLE_INLINE static void write(const Contraction& work, Index row, Index column,
                                   const Tile& tile) {
    const Index rows = row_unit == 1 ? Rows : work.rows - row;
    const Index last_count = work.columns - column - Index{Vectors - 1} * lanes;
    const Index sums_stride = work.sums_stride;
    const Index addend_stride = work.addend_stride;
    const auto write_all = [&](const float* addend, Index count_of_last) TREADLE_LAMBDA {
      float* sums = work.sums + row * sums_stride + column;
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        if (r >= rows) break;
        TREADLE_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Index count = v == Vectors - 1 ? count_of_last : lanes;
          typename Isa::Vec sum = tile.sum(r, v);
          if (addend != nullptr) sum += load<Isa>(addend + r * addend_stride + v * lanes, count);
          store<Isa>(sums + r * sums_stride + v * lanes, sum, count);
        }
      }
    };
    const float* addend = work.addend ? work.addend + row * addend_stride + column : nullptr;
    if (last_count < lanes) {
      write_all(addend, last_count);
    } else if (addend != nullptr) {
      write_all(addend, lanes);
    } else {
      write_all(nullptr, lanes);
    }
  }
};

}  // namespace treadle::kernels
