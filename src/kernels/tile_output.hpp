// The end of a register tile: the addends, the bounds and the stores.
#pragma once

#include "kernels/access.hpp"
#include "kernels/contraction.hpp"

namespace treadle::kernels {

/// Where a tile's results go.
struct TilePlace {
  float* const* sums;  ///< The first column of each of its rows.
  Index row;
  Index column;
};

/// What ends the sums of a spilled tile, from its first column on. It is a copy, since a kernel's
/// constants fold only while the address of its `Contraction` goes nowhere.
struct SpilledTile {
  Index rows;
  Index columns;
  const float* bias;
  const float* residual;
  Index residual_stride;
  bool accumulate;
  Bounds bounds;
};

/// The rare cases take their values from memory, so that all tiles can share one loop for them.
template <class Isa>
[[gnu::noinline]] void write_spilled(const SpilledTile tile, float* const* sums,
                                     const typename Isa::Vec* values) {
  for (Index r = 0; r < tile.rows; ++r) {
    float* const row = sums[r];
    for_each_vector<Isa>(tile.columns, [&](Index at, Index count) TREADLE_LAMBDA {
      typename Isa::Vec value = *values++;
      if (tile.accumulate) value += load<Isa>(row + at, count);
      if (tile.bias != nullptr) value += load<Isa>(tile.bias + at, count);
      if (tile.residual != nullptr) {
        value += load<Isa>(tile.residual + r * tile.residual_stride + at, count);
      }
      store<Isa>(row + at, bounded<Isa>(value, tile.bounds), count);
    });
  }
}

/// The rows from `SureRows` on may lie past the contraction's last, and are then dropped.
template <class Method, int Rows, int Vectors, int SureRows = Rows>
class TileOutput {
  using Isa = typename Method::Isa;
  using Vec = typename Isa::Vec;

 public:
  template <class Tile>
  TREADLE_INLINE static void write(const Contraction& work, const TilePlace& place,
                                   const Tile& tile) {
    if constexpr (Method::b.type == DataType::f32 && Rows > 1) {
      if (work.rows_overlap) [[unlikely]] {
        return spill<0>(work, place, tile);
      }
    }
    if constexpr (Vectors > 1) write_vectors<0, Vectors - 1>(work, place, tile);
    const Index last_count = work.columns - place.column - Index{Vectors - 1} * Isa::lanes;
    if (last_count >= Isa::lanes) [[likely]] {
      write_vectors<Vectors - 1, 1>(work, place, tile);
    } else if constexpr (serves_thin_products || has_integer_sums) {
      write_vectors<Vectors - 1, 1, true>(work, place, tile, last_count);
    } else {
      spill<Vectors - 1>(work, place, tile);
    }
  }

 private:
  static constexpr bool has_integer_sums = Method::b.holds_integers();

  /// Those are mostly their edges, so a partial vector repays code of its own.
  static constexpr bool serves_thin_products =
      Isa::is_tuned && Method::b.type == Method::a.type && Vectors * Isa::lanes <= Method::b.width;

  /// `Count` vectors of each row from the `First` on, which are whole or have `lanes` lanes.
  template <int First, int Count, bool Partial = false, class Tile>
  TREADLE_INLINE static void write_vectors(const Contraction& work, const TilePlace& place,
                                           const Tile& tile, Index lanes = Isa::lanes) {
    const auto read = [lanes](const float* address) TREADLE_LAMBDA {
      return Partial ? Isa::template load_first<Vec>(address, lanes) : load_bytes<Vec>(address);
    };
    const Index column = place.column + Index{First} * Isa::lanes;
    const Index rows = work.rows - place.row;
    Vec values[Rows][Count];
    const auto for_all = [&](const auto& body) TREADLE_LAMBDA {
      TREADLE_UNROLL
      for (int i = 0; i < Rows * Count; ++i) {
        const int r = i / Count;
        if (r < SureRows || r < rows)
          body(values[r][i % Count], r, column + i % Count * Isa::lanes);
      }
    };
    TREADLE_UNROLL
    for (int i = 0; i < Rows * Count; ++i) {
      values[i / Count][i % Count] = tile.sum(i / Count, First + i % Count);
    }
    if (work.accumulate) {
      for_all([&](Vec& value, int r, Index at) TREADLE_LAMBDA {
        const Vec earlier = read(place.sums[r] + at);
        value = has_integer_sums ? Isa::add_words(value, earlier) : value + earlier;
      });
    }
    if constexpr (has_integer_sums) scale(*work.scaling, place.row, for_all);
    if (has_integer_sums || !work.accumulate) {
      if (work.bias != nullptr) {
        for_all([&](Vec& value, int, Index at) TREADLE_LAMBDA { value += read(work.bias + at); });
      }
      if (work.residual != nullptr) {
        for_all([&](Vec& value, int r, Index at) TREADLE_LAMBDA {
          value += read(work.residual + (place.row + r) * work.residual_stride + at);
        });
      }
    }
    if (work.bounds.apply) {
      const Vec min = Isa::splat(work.bounds.min);
      const Vec max = Isa::splat(work.bounds.max);
      for_all([&](Vec& value, int, Index)
                  TREADLE_LAMBDA { value = Isa::at_most(Isa::at_least(value, min), max); });
    }
    for_all([&](Vec& value, int r, Index at) TREADLE_LAMBDA {
      Partial ? Isa::store_first(place.sums[r] + at, value, lanes)
              : store_bytes(place.sums[r] + at, value);
    });
  }

  /// With no fused multiply-add, so that every ISA gives the same bits.
  template <class ForAll>
  TREADLE_INLINE static void scale(const Scaling& scaling, Index row, const ForAll& for_all) {
    using Words = typename Isa::Words;
    if (scaling.rows == nullptr) return;
    const auto of_row = [&](int r) TREADLE_LAMBDA {
      return reinterpret_cast<const Quantization*>(scaling.rows + (row + r) * scaling.row_bytes);
    };
    for_all([&](Vec& value, int r, Index at) TREADLE_LAMBDA {
      const auto zero_point = static_cast<std::uint32_t>(of_row(r)->zero_point);
      value = bits_as<Vec>(bits_as<Words>(value) -
                           zero_point * load_bytes<Words>(scaling.column_sums + at));
    });
    if (scaling.column_scales == nullptr) return;
    for_all([&](Vec& value, int r, Index at) TREADLE_LAMBDA {
      value = __builtin_convertvector(bits_as<typename Isa::Integers>(value), Vec) *
              load_bytes<Vec>(scaling.column_scales + at) * of_row(r)->scale;
    });
  }

  /// The vectors of each row from the `First` on.
  template <int First, class Tile>
  TREADLE_INLINE static void spill(const Contraction& work, const TilePlace& place,
                                   const Tile& tile) {
    constexpr int count = Vectors - First;
    const Index column = place.column + Index{First} * Isa::lanes;
    Vec values[Rows * count];
    float* sums[Rows];  // A copy, or the tile's own would have to live in memory.
    TREADLE_UNROLL
    for (int i = 0; i < Rows * count; ++i) {
      values[i] = tile.sum(i / count, First + i % count);
      sums[i / count] = place.sums[i / count] + column;
    }
    const auto addend = [&](const float* given, Index offset) TREADLE_LAMBDA {
      return given == nullptr || work.accumulate ? nullptr : given + offset;
    };
    write_spilled<Isa>(
        {.rows = smaller(Rows, work.rows - place.row),
         .columns = smaller(Index{count} * Isa::lanes, work.columns - column),
         .bias = addend(work.bias, column),
         .residual = addend(work.residual, place.row * work.residual_stride + column),
         .residual_stride = work.residual_stride,
         .accumulate = work.accumulate,
         .bounds = work.bounds},
        sums, values);
  }
};

}  // namespace treadle::kernels
