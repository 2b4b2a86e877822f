// To Treadle's int4 and back to s8. A column keeps to its lane, so every ISA gives the same bits.
#pragma once

#include "kernels/sub_scaled.hpp"

namespace treadle::kernels {

template <class Isa>
class SubScaledPacker {
  using Method = SubScaledMethod<PairDots<Isa>>;
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  using Integers = typename Isa::Integers;
  static constexpr int lanes = Isa::lanes;
  static constexpr int group = sub_scale_group;

 public:
  static void pack(const Packing& work) {
    for (Index column = 0; column < work.columns; column += lanes) {
      std::byte* target = work.target.data + column / lanes * work.target.panel_bytes;
      Integers sums{};
      for (Index k = 0; k < work.depth; k += group, target += work.target.group_bytes) {
        Vec values[group];
        load_group(work.source.from(k, column), work.columns - column, values);
        sums += store_group(values, best_sub_scales(values), target);
      }
      store_bytes(work.column_sums + column, sums);
    }
  }

  /// To a layout with groups of four or eight depths.
  static void widen(const Widening& given) {
    const Widening work = given;
    const bool has_quads = work.layout.group == 4;
    for (Index column = 0; column < work.columns; column += lanes) {
      const std::byte* source = work.source.data + column / lanes * work.source.panel_bytes;
      std::byte* target = work.target.data + column / work.layout.width * work.target.panel_bytes +
                          work.layout.group_bytes(column % work.layout.width);
      const auto store_eight = [&](int quad, Vec sub_scales) TREADLE_LAMBDA {
        const Vec first = widened(load_quad<Isa>(source, quad), sub_scales);
        const Vec second = widened(load_quad<Isa>(source, quad + 1), sub_scales);
        if (has_quads) {
          store_bytes(target, first);
          store_bytes(target += work.target.group_bytes, second);
        } else {
          store_bytes(target, zip<Isa, lanes, 1, 0>(first, second));
          store_bytes(target + sizeof(Vec), zip<Isa, lanes, 1, 1>(first, second));
        }
        target += work.target.group_bytes;
      };
      // A rotated depth is a multiple of eight.
      for (Index k = 0; k < work.depth; k += group, source += work.source.group_bytes) {
        const Vec sub_scales = Isa::load_short_pairs(source + Method::sub_scales_offset);
        store_eight(0, sub_scales);
        if (k + 8 < work.depth) store_eight(2, sub_scales);
      }
    }
  }

 private:
  /// x86 multiplies no bytes, but two at once as a u16. With 128 added, neither borrows.
  TREADLE_INLINE static Vec widened(Vec nibbles, Vec sub_scales) {
    using Pairs = typename VectorOf<std::uint16_t, 2 * lanes>::type;
    const auto factors = bits_as<Pairs>(sub_scales);
    return bits_as<Vec>((bits_as<Pairs>(nibbles) * factors + (0x8080 - 0x0808 * factors)) ^ 0x8080);
  }

  TREADLE_INLINE static void load_group(const Matrix& source, Index columns, Vec (&values)[group]) {
    for (int first = 0; first < group; first += lanes) {
      Vec square[lanes];
      TREADLE_UNROLL
      for (int i = 0; i < lanes; ++i) {
        square[i] =
            i < columns ? load<Isa>(source.floats() + i * source.column_stride + first) : Vec{};
      }
      transpose<Isa>(square);
      TREADLE_UNROLL
      for (int i = 0; i < lanes; ++i) values[first + i] = square[i];
    }
  }

  TREADLE_INLINE static Vec nearest_within(Vec x, float least, float greatest) {
    constexpr float shift = 0x1.8p23F;  // The last place of the sum is 1, so the addition rounds.
    return Isa::at_most(Isa::at_least(x, Isa::splat(least)), Isa::splat(greatest)) + shift - shift;
  }

  /// Nibbles reach from -8 to 7, so the sign of the sub-scale says which side has the further step.
  /// It tries those that put the largest value near either end, and keeps the least squared error.
  TREADLE_INLINE static Vec best_sub_scales(const Vec (&values)[group]) {
    Vec least{};
    Vec greatest{};
    for (const Vec x : values) {
      least = Isa::at_most(least, x);
      greatest = Isa::at_least(greatest, x);
    }
    const Vec size = Isa::at_least(greatest, -least);
    const Vec sign = greatest > -least ? Isa::splat(-1) : Isa::splat(1);

    struct Trial {
      float end;
      float shift;
    };
    static constexpr Trial trials[] = {{-8, 0}, {-8, 1}, {-8, -1}, {-8, 2},
                                       {7, 0},  {7, 1},  {7, -1}};
    Vec best = sign;
    Vec least_error = Isa::splat(__builtin_inff());
#pragma GCC unroll 1
    for (const Trial trial : trials) {
      const Vec sizes =
          nearest_within(size / __builtin_fabsf(trial.end) + trial.shift, 1, largest_sub_scale);
      const Vec sub_scales = trial.end < 0 ? sizes * sign : -sizes * sign;
      const Vec inverse = 1 / sub_scales;
      Vec error{};
      TREADLE_UNROLL
      for (const Vec x : values) {
        const Vec steps = x * inverse;
        const Vec rest = steps - nearest_within(steps, -8, 7);
        error += rest * rest;
      }
      error *= sizes * sizes;
      best = error < least_error ? sub_scales : best;
      least_error = Isa::at_most(error, least_error);
    }
    return best;
  }

  /// Returns the sum of each column's weights.
  TREADLE_INLINE static Integers store_group(const Vec (&values)[group], Vec sub_scales,
                                             std::byte* target) {
    const Vec inverse = 1 / sub_scales;
    Integers sums{};
    for (int first = 0; first < group; first += 8, target += sizeof(Vec)) {
      Words nibbles{};
      TREADLE_UNROLL
      for (int i = 0; i < 8; ++i) {
        const Integers steps =
            Isa::round_to_integers(nearest_within(values[first + i] * inverse, -8, 7));
        sums += steps;
        nibbles |= bits_as<Words>(steps + 8) << (i % 4 * 8 + i / 4 * 4);
      }
      store_bytes(target, nibbles);
    }
    const Integers factors = Isa::round_to_integers(sub_scales);
    const auto bytes = Isa::narrow_to_bytes(factors, factors, factors, factors);
    __builtin_memcpy(target, &bytes, lanes);
    return sums * factors;
  }
};

}  // namespace treadle::kernels
