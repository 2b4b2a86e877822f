// What the contraction loop is a template over.
//
// A *tile* holds Rows x Vectors sums in registers. Its `step` adds one group of depth, and
// `sum(row, vector)` gives a result. A *method* names an instruction's tile, and the layouts that
// it reads.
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
      decltype(Arithmetic::load_b(nullptr)) b[Vectors];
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
        const auto b = Arithmetic::load_b(b_of_vector(v));
        TREADLE_UNROLL
        for (int r = 0; r < Rows; ++r) sums[r][v] = Arithmetic::add(b, a[r], sums[r][v]);
      }
    }
  }
};

/// f32 multiply-adds, on a B of any type. A narrow one is widened in registers, so the sums are
/// those of its f32 copy, to the bit.
template <class TheIsa, DataType BType>
struct FmaMethod {
  using Isa = TheIsa;
  using Vec = typename Isa::Vec;
  template <int Rows, int Vectors>
  using Tile = BroadcastTile<FmaMethod, Rows, Vectors>;

  static consteval int tile_vectors(int rows) {
    return Isa::is_tuned || BType == DataType::f32 ? Isa::tile_vectors(rows) : Isa::panel_vectors;
  }
  /// Widening in registers serves few rows.
  static constexpr bool has_tall_tiles = Isa::is_tuned && BType == DataType::f32;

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

/// The distances in a method's layouts.
template <class Method>
struct Geometry {
  static constexpr bool is_narrow = requires { Method::is_narrow; };
  /// The columns of a vector of B.
  static constexpr int lanes = is_narrow ? narrow_columns : Method::Isa::lanes;
  static constexpr int panel_vectors = Method::b.width / lanes;
  static constexpr Index b_vector_bytes = Method::b.group_bytes(lanes);
  static constexpr bool is_quantized = is_integer(Method::b.type);
  /// Of the highest tile. A method that needs more registers than the FMA has a lower one.
  static constexpr int tile_rows = [] {
    if constexpr (requires { Method::tile_rows; }) return Method::tile_rows;
    return Method::Isa::tile_rows;
  }();
  /// The rows of A that are interleaved, and that a tile therefore takes together.
  static constexpr int row_unit = Method::a.width;
  /// From one group of A to the next, if its depth is contiguous.
  static constexpr Index dense_a_step = Method::a.group_bytes() * row_unit;

  TREADLE_INLINE static RowPlace place_of(const Contraction& work, Index row) {
    return work.places != nullptr
               ? work.places[row]
               : RowPlace{row / row_unit * work.a.panel_bytes, row * work.sums_stride};
  }

  /// Visits the places of a tile's rows, with one test of how they are given. The rows from
  /// `SureRows` on may lie past `end`, and then repeat the last.
  template <int Rows, int SureRows = Rows, class Visit>
  TREADLE_INLINE static void for_each_place(const Contraction& work, Index row, Index end,
                                            const Visit& visit) {
    if (const RowPlace* places = work.places; places != nullptr) {
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        visit(r, places[r < SureRows ? row + r : smaller(row + r, end - 1)]);
      }
      return;
    }
    const RowPlace step{work.a.panel_bytes, work.sums_stride};
    RowPlace place{row / row_unit * step.a, row * step.sums};
    TREADLE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      visit(r, place);
      if (r + 1 >= SureRows && row + r + 1 >= end) continue;
      if ((r + 1) % row_unit == 0) place.a += step.a;
      place.sums += step.sums;
    }
  }
};

/// Hides how a value progresses through a loop, or g++ gives each load a register of its own.
template <class Value>
TREADLE_INLINE void hide_from_optimizer(Value& value) {
  asm("" : "+r"(value));
}

}  // namespace treadle::kernels
