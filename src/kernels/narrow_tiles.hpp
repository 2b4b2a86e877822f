// f32 register tiles for columns that would leave much of their last vector empty. A vector holds
// four columns, each with a group of depths side by side, and the lanes of a column are added last.
#pragma once

#include "kernels/register_tile.hpp"

namespace treadle::kernels {

template <class TheIsa>
struct NarrowMethod {
  using Isa = TheIsa;
  using Vec = typename Isa::Vec;

  static constexpr bool is_narrow = true;
  static constexpr int group = Isa::lanes / narrow_columns;
  static constexpr bool has_tall_tiles = false;
  static consteval int tile_vectors(int /*rows*/) { return group; }

  static constexpr PanelLayout a{DataType::f32, 1, group};
  static constexpr PanelLayout b{DataType::f32, Isa::lanes, group};

  TREADLE_INLINE static Vec load_a(const void* address) { return Isa::broadcast_quarter(address); }
  TREADLE_INLINE static Vec load_b(const void* address) { return load_bytes<Vec>(address); }
  TREADLE_INLINE static Vec add(Vec b_values, Vec a_values, Vec sum) {
    return Isa::fma_factor(b_values, a_values, sum);
  }

  template <int Rows, int Vectors>
  struct Tile : BroadcastTile<NarrowMethod, Rows, Vectors> {
    /// The whole panel is one vector of results.
    TREADLE_INLINE Vec sum(int row, int /*vector*/) const { return folded<0, group>(row); }

    /// The last `depth` values of each row of A, which fill no group.
    template <class A>
    TREADLE_INLINE void partial_step(const A& a_of_row, const std::byte* b_group, Index depth) {
      TREADLE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Vec a_values = Isa::broadcast_quarter(a_of_row(r), depth);
        TREADLE_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          this->sums[r][v] = add(load_b(b_group + v * sizeof(Vec)), a_values, this->sums[r][v]);
        }
      }
    }

   private:
    /// `Count` vectors as one, in which each `Count` neighbouring lanes have been added.
    template <int First, int Count>
    TREADLE_INLINE Vec folded(int row) const {
      if constexpr (First >= Vectors) {
        return Vec{};
      } else if constexpr (Count == 1) {
        return this->sums[row][First];
      } else {
        const Vec left = folded<First, Count / 2>(row);
        const Vec right = folded<First + Count / 2, Count / 2>(row);
        const auto all = std::make_integer_sequence<int, Isa::lanes>{};
        return shuffle<EvenLanes>(left, right, all) + shuffle<OddLanes>(left, right, all);
      }
    }
  };
};

}  // namespace treadle::kernels
