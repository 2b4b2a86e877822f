// Sums and maxima along one contiguous row of f32.
#pragma once

#include "kernels/access.hpp"

namespace treadle::kernels {

inline constexpr float minus_infinity = -__builtin_inff();

TREADLE_INLINE float* row_of(const Matrix& matrix, Index row) {
  return matrix.floats() + row * matrix.row_stride;
}

template <class Isa>
struct Folds {
  using Vec = typename Isa::Vec;
  static constexpr Index lanes = Isa::lanes;
  /// Enough to cover the latency of an addition.
  static constexpr int chains = 4;

  TREADLE_INLINE static Vec lane_numbers() {
    static constexpr float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<Isa>(numbers);
  }

  /// The first `count` lanes of `x`, and then `rest`.
  TREADLE_INLINE static Vec first_lanes(Vec x, Index count, float rest = 0) {
    if (count >= lanes) return x;
    return lane_numbers() < static_cast<float>(count) ? x : Isa::splat(rest);
  }

  struct Pair {
    Vec value;
    Vec factor;
  };

  struct Sums {
    double values = 0;
    double products = 0;
  };

  /// The sum of `term(column, count)`. With products, a term is a pair, and value * factor is
  /// summed too. Blocks are added in f64.
  template <bool WithProducts, class Term>
  TREADLE_INLINE static Sums add(Index length, const Term& term) {
    constexpr Index block = lanes * chains * 32;
    const auto plus = [](Vec a, Vec b) TREADLE_LAMBDA { return a + b; };
    Sums sums;
    for (Index first = 0; first < length; first += block) {
      Vec values[chains] = {};
      Vec products[chains] = {};
      in_chains({first, smaller(first + block, length)},
                [&](int chain, Index column, Index count) TREADLE_LAMBDA {
                  if constexpr (WithProducts) {
                    Pair pair = term(column, count);
                    const Vec x = first_lanes(pair.value, count);
                    values[chain] += x;
                    products[chain] = Isa::fma(x, first_lanes(pair.factor, count), products[chain]);
                  } else {
                    values[chain] += first_lanes(term(column, count), count);
                  }
                });
      sums.values += fold(values, plus);
      if constexpr (WithProducts) sums.products += fold(products, plus);
    }
    return sums;
  }

  /// Of x - centre, and of its square.
  TREADLE_INLINE static Sums deviations(const float* row, Index length, float centre) {
    return add<true>(length, [=](Index column, Index count) TREADLE_LAMBDA {
      const Vec deviation = load<Isa>(row + column, count) - centre;
      return Pair{deviation, deviation};
    });
  }

  /// If the row has a NaN, the result may be anything.
  TREADLE_INLINE static float maximum(const float* row, Index length) {
    const Vec lowest = Isa::splat(minus_infinity);
    Vec maxima[chains] = {lowest, lowest, lowest, lowest};
    in_chains({0, length}, [&](int chain, Index column, Index count) TREADLE_LAMBDA {
      const Vec x = first_lanes(load<Isa>(row + column, count), count, minus_infinity);
      maxima[chain] = Isa::at_least(maxima[chain], x);
    });
    return fold(maxima, [](Vec a, Vec b) TREADLE_LAMBDA { return Isa::at_least(a, b); });
  }

  /// Joins the lanes that are up to `Distance` apart.
  template <int Distance, class Join>
  TREADLE_INLINE static float fold_lanes(Vec x, const Join& join) {
    if constexpr (Distance == 0) {
      return x[0];
    } else {
      const Vec other = shuffle<Swap<Distance>>(x, x, std::make_integer_sequence<int, lanes>{});
      return fold_lanes<Distance / 2>(join(x, other), join);
    }
  }

 private:
  template <class Body>
  TREADLE_INLINE static void in_chains(Range columns, const Body& body) {
    Index column = columns.begin;
    for (; column + chains * lanes <= columns.end; column += chains * lanes) {
      TREADLE_UNROLL
      for (int chain = 0; chain < chains; ++chain) body(chain, column + chain * lanes, lanes);
    }
    for (; column + lanes <= columns.end; column += lanes) body(0, column, lanes);
    if (column < columns.end) body(1, column, columns.end - column);
  }

  template <class Join>
  TREADLE_INLINE static float fold(const Vec (&x)[chains], const Join& join) {
    return fold_lanes<lanes / 2>(join(join(x[0], x[1]), join(x[2], x[3])), join);
  }
};

}  // namespace treadle::kernels
