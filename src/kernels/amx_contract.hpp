// The contraction kernel on AMX's tiles. It reads the layouts of the vector instructions: a tile of
// A is 16 words of plain rows, and a tile of B is 16 groups of one vector of a panel.
//
//   for each two tiles of rows, or a lone one
//     for each block of four tiles of sums: 2 x 2, or 1 x 4
//       for each term, and each 16 groups of its depth:  load the factors, and multiply
//       hand the sums to the vector units
#pragma once

#include <utility>

#include "kernels/amx_rows.hpp"

namespace treadle::kernels {

template <class Method>
class AmxContractor {
  using Isa = typename Method::Isa;
  using Vec = typename Isa::Vec;
  using Tiles = typename Method::Tiles;
  using Config = typename Method::Config;
  static constexpr Index vector_bytes = sizeof(Vec);

 public:
  static void contract(const Contraction& work) { AmxContractor(work).run(); }

 private:
  explicit AmxContractor(const Contraction& work)
      : held_(work),
        work_(work),
        prefetcher_(work.prefetcher != nullptr ? *work.prefetcher : idle_),
        groups_(ceil_div(work.depth, Method::b.group)),
        step_groups_(groups_ == 0 ? 1 : smaller(groups_, Config::most_rows)) {
    // If B does not fit L1 beside a block's rows, it would only push those out.
    constexpr Index l1_bytes = 48 * kib;
    streams_b_ = work.term_count * groups_ * 4 * (work.columns + Method::tile_rows) > l1_bytes;
  }

  void run() {
    RowCutter<Method> cutter(work_);
    Index height = 0;
    for (RowTile tiles[2] = {cutter.next()}; tiles[0].height > 0;) {
      if (tiles[0].height != height) Config::set(height = tiles[0].height, step_groups_);
      tiles[1] = cutter.next();
      if (tiles[1].height == height) {
        cover_columns<2, 2>(tiles, 0);
        tiles[0] = cutter.next();
      } else {
        cover_columns<1, 4>(tiles, 0);
        tiles[0] = tiles[1];
      }
    }
    held_.write_all();
  }

  /// Calls `body<0>()` to `body<Count - 1>()`, since a tile's number must be a constant.
  template <int Count, class Body>
  TREADLE_INLINE static void for_each_number(const Body& body) {
    [&]<int... Number>(std::integer_sequence<int, Number...>) TREADLE_LAMBDA {
      (body.template operator()<Number>(), ...);
    }(std::make_integer_sequence<int, Count>{});
  }

  template <int RowTiles, int Vectors>
  TREADLE_INLINE void cover_columns(const RowTile* tiles, Index column) {
    for (; column + Index{Vectors - 1} * Isa::lanes < work_.columns;
         column += Index{Vectors} * Isa::lanes) {
      run_block<RowTiles, Vectors>(tiles, column);
    }
    if constexpr (Vectors > 1) cover_columns<RowTiles, Vectors - 1>(tiles, column);
  }

  /// Where a step's tiles are.
  struct Factors {
    const std::byte* a[2];
    Index a_row_bytes[2];
    const std::byte* b;
    Index b_group_bytes;
  };

  template <int RowTiles, int Vectors>
  [[gnu::noinline]] void run_block(const RowTile* tiles, Index column) {
    for_each_number<RowTiles * Vectors>([]<int Sums>()
                                            TREADLE_LAMBDA { Tiles::template zero<Sums>(); });
    const std::byte* b = work_.b.data + column / Method::b.width * work_.b.panel_bytes +
                         Method::b.group_bytes(column % Method::b.width);
    const RowTile& lower = tiles[RowTiles - 1];
    for (const Term* term = work_.terms; term != work_.terms + work_.term_count; ++term) {
      add_term<RowTiles, Vectors>({{tiles[0].a + term->a, lower.a + term->a},
                                   {tiles[0].row_bytes, lower.row_bytes},
                                   b + term->b,
                                   work_.b.group_bytes},
                                  lower.height);
    }
    float* values = held_.template hold<RowTiles, Vectors>(tiles, column);
    for_each_number<RowTiles * Vectors>([values]<int Sums>() TREADLE_LAMBDA {
      constexpr int first = Sums / Vectors * Config::most_rows * Vectors + Sums % Vectors;
      Tiles::template store<Sums>(values + Index{first} * Isa::lanes, Vectors * vector_bytes);
    });
  }

  template <int RowTiles, int Vectors>
  TREADLE_INLINE void add_term(Factors at, Index height) {
    // A step takes as long as this many of a vector kernel's slots, which cover whole panels.
    constexpr int slot_lines = Method::b.slot_groups() * Isa::panel_vectors;
    constexpr bool reads_one_stream = Vectors == Isa::panel_vectors;
    const Index step_groups = step_groups_;
    const bool streams_b = RowTiles > 1 && streams_b_;  // Such a load lasts two products.
    Index groups = groups_;
    for (; groups >= step_groups; groups -= step_groups) {
      step<RowTiles, Vectors>(at, streams_b);
      TREADLE_UNROLL
      for (int slot = 0; slot < Vectors; ++slot) {
        prefetcher_.template prefetch_next<reads_one_stream ? slot_lines : 0>(
            at.b + Index{slot} * slot_lines * cache_line_bytes);
      }
      held_.write_some();
      for (const std::byte*& a : at.a) a += vector_bytes;
      at.b += step_groups * at.b_group_bytes;
    }
    if (groups > 0) add_last_groups<RowTiles, Vectors>(at, height, groups);
  }

  template <int RowTiles, int Vectors>
  TREADLE_INLINE static void step(const Factors& at, bool streams_b) {
    for_each_number<RowTiles * Vectors>([&]<int Sums>() TREADLE_LAMBDA {
      constexpr int row = Sums / Vectors;
      constexpr int vector = Sums % Vectors;
      constexpr int a = Config::first_a + row;
      constexpr int b = Config::first_b + vector % 2;
      if constexpr (vector == 0) Tiles::template load<a>(at.a[row], at.a_row_bytes[row]);
      if constexpr (row == 0) {
        const std::byte* groups = at.b + vector * vector_bytes;
        streams_b ? Tiles::template stream<b>(groups, at.b_group_bytes)
                  : Tiles::template load<b>(groups, at.b_group_bytes);
      }
      Method::template add_products<Sums, a, b>();
    });
  }

  /// A new shape would clear the sums, so both factors are copied and padded with zeros.
  template <int RowTiles, int Vectors>
  [[gnu::noinline]] static void add_last_groups(const Factors at, Index height, Index groups) {
    alignas(cache_line_bytes) Vec a[RowTiles][Config::most_rows];
    alignas(cache_line_bytes) Vec b[Config::most_rows][Vectors];
    for (int tile = 0; tile < RowTiles; ++tile) {
      for (Index row = 0; row < height; ++row) {
        a[tile][row] =
            Isa::template load_first<Vec>(at.a[tile] + row * at.a_row_bytes[tile], groups);
      }
    }
    for (Index group = 0; group < Config::most_rows; ++group) {
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        b[group][v] = group < groups
                          ? load_bytes<Vec>(at.b + group * at.b_group_bytes + v * vector_bytes)
                          : Vec{};
      }
    }
    const auto bytes_of = [](const Vec* first)
                              TREADLE_LAMBDA { return reinterpret_cast<const std::byte*>(first); };
    step<RowTiles, Vectors>({{bytes_of(a[0]), bytes_of(a[RowTiles - 1])},
                             {vector_bytes, vector_bytes},
                             bytes_of(b[0]),
                             Vectors * vector_bytes},
                            false);
  }

  HeldSums<Method> held_;
  const Contraction& work_;
  Prefetcher idle_{};  ///< Without braces, it would call a constructor that other ISAs share.
  Prefetcher& prefetcher_;
  Index groups_;
  Index step_groups_;
  bool streams_b_ = false;
};

}  // namespace treadle::kernels
