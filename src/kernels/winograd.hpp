// Winograd's transforms. Each is written for one axis, and applied to rows and then columns.
//
// With g(p) the taps as a polynomial, plane p holds g(p) times the input's dot product with the
// Lagrange polynomial of p; output i is the sum over planes of p^i times that. The Lagrange
// denominators of F(4, 3) go with the weights, where they cost nothing.
#pragma once

#include "kernels/access.hpp"
#include "kernels/conv_steps.hpp"

namespace treadle::kernels {

template <class Isa, int Tile>
struct WinogradAxis {
  using Vec = typename Isa::Vec;
  static constexpr int planes = Tile + 2;
  static constexpr float a = 1.41421356237309505F;
  static constexpr float b = a / 2;
  static constexpr float a_scale = 1.0F / 6;
  static constexpr float b_scale = -2.0F / 3;

  /// x + factor * y
  TREADLE_INLINE static Vec plus(Vec x, float factor, Vec y) {
    return Isa::fma(y, Isa::splat(factor), x);
  }

  /// A polynomial's values at p and -p, from its even part and its odd part over p.
  TREADLE_INLINE static void at_both_signs(Vec* values, Vec even, float p, Vec odd) {
    values[0] = plus(even, p, odd);
    values[1] = plus(even, -p, odd);
  }

  struct Weights {
    static constexpr int from = 3, to = planes;
    TREADLE_INLINE static void apply(const Vec* g, Vec* u) {
      u[0] = g[0];
      at_both_signs(u + 1, plus(g[0], 2, g[2]) * a_scale, a * a_scale, g[1]);
      u[3] = g[2];
      if constexpr (Tile == 4)
        at_both_signs(u + 4, plus(g[0], 0.5F, g[2]) * b_scale, b * b_scale, g[1]);
    }
  };

  struct Input {
    static constexpr int from = planes, to = planes;
    TREADLE_INLINE static void apply(const Vec* d, Vec* v) {
      if constexpr (Tile == 4) {
        v[0] = plus(d[0] + d[4], -2.5F, d[2]);
        at_both_signs(v + 1, plus(d[4], -0.5F, d[2]), a, plus(d[3], -0.5F, d[1]));
        v[3] = plus(d[1] + d[5], -2.5F, d[3]);
        at_both_signs(v + 4, plus(d[4], -2, d[2]), b, plus(d[3], -2, d[1]));
      } else {
        constexpr float scale = 0.25F / a_scale;
        v[0] = plus(d[0], -0.5F, d[2]);
        at_both_signs(v + 1, d[2] * scale, a * scale, d[1]);
        v[3] = plus(d[3], -2, d[1]);
      }
    }
  };

  struct Output {
    static constexpr int from = planes, to = Tile;
    TREADLE_INLINE static void apply(const Vec* m, Vec* y) {
      const Vec a_even = m[1] + m[2];
      const Vec a_odd = m[1] - m[2];
      if constexpr (Tile == 4) {
        const Vec b_even = m[4] + m[5];
        const Vec b_odd = m[4] - m[5];
        y[0] = m[0] + a_even + b_even;
        y[1] = plus(a_odd * a, b, b_odd);
        y[2] = plus(a_even + a_even, 0.5F, b_even);
        y[3] = plus(plus(m[3], 2 * a, a_odd), b / 2, b_odd);
      } else {
        y[0] = m[0] + a_even;
        y[1] = plus(m[3], a, a_odd);
      }
    }
  };

  struct OutputGradient {
    static constexpr int from = Tile, to = planes;
    TREADLE_INLINE static void apply(const Vec* y, Vec* m) {
      m[0] = y[0];
      m[3] = y[Tile - 1];
      if constexpr (Tile == 4) {
        at_both_signs(m + 1, plus(y[0], 2, y[2]), a, plus(y[1], 2, y[3]));
        at_both_signs(m + 4, plus(y[0], 0.5F, y[2]), b, plus(y[1], 0.5F, y[3]));
      } else {
        at_both_signs(m + 1, y[0], a, y[1]);
      }
    }
  };

  struct WeightGradient {
    static constexpr int from = planes, to = 3;
    TREADLE_INLINE static void apply(const Vec* u, Vec* g) {
      g[0] = plus(u[0], a_scale, u[1] + u[2]);
      g[1] = (u[1] - u[2]) * (a * a_scale);
      g[2] = plus(u[3], 2 * a_scale, u[1] + u[2]);
      if constexpr (Tile == 4) {
        g[0] = plus(g[0], b_scale, u[4] + u[5]);
        g[1] = plus(g[1], b * b_scale, u[4] - u[5]);
        g[2] = plus(g[2], b_scale / 2, u[4] + u[5]);
      }
    }
  };
};

template <class Isa, class Map, bool BothAxes, bool AddsBias = false>
void transform_points(const PointTransform& given) {
  using Vec = typename Isa::Vec;
  constexpr int source_rows = BothAxes ? Map::from : 1;
  constexpr int target_rows = BothAxes ? Map::to : 1;
  PointTransform work = given;
  for (; work.repeats > 0; --work.repeats) {
    for_each_vector<Isa>(work.channels, [&](Index channel, Index count) TREADLE_LAMBDA {
      Vec half_done[target_rows][Map::from];
      TREADLE_UNROLL
      for (int column = 0; column < Map::from; ++column) {
        Vec from[Map::from];
        Vec to[Map::to];
        TREADLE_UNROLL
        for (int row = 0; row < source_rows; ++row) {
          from[row] = load<Isa>(
              work.source + channel + work.source_points[row * Map::from + column], count);
        }
        if constexpr (BothAxes) Map::apply(from, to);
        TREADLE_UNROLL
        for (int row = 0; row < target_rows; ++row)
          half_done[row][column] = (BothAxes ? to : from)[row];
      }
      const Vec bias = AddsBias ? load<Isa>(work.bias + channel, count) : Vec{};
      TREADLE_UNROLL
      for (int row = 0; row < target_rows; ++row) {
        Vec to[Map::to];
        Map::apply(half_done[row], to);
        TREADLE_UNROLL
        for (int column = 0; column < Map::to; ++column) {
          store<Isa>(work.target + channel + work.target_points[row * Map::to + column],
                     AddsBias ? to[column] + bias : to[column], count);
        }
      }
    });
    work.source += work.source_step;
    work.target += work.target_step;
  }
}

template <class Isa, int Tile, bool BothAxes>
consteval WinogradKernels winograd_kernels() {
  using Axis = WinogradAxis<Isa, Tile>;
  return {.tile_rows = BothAxes ? Tile : 1,
          .tile_columns = Tile,
          .plane_rows = BothAxes ? Axis::planes : 1,
          .plane_columns = Axis::planes,
          .weights = transform_points<Isa, typename Axis::Weights, BothAxes>,
          .input = transform_points<Isa, typename Axis::Input, BothAxes>,
          .output = transform_points<Isa, typename Axis::Output, BothAxes, true>,
          .output_gradient = transform_points<Isa, typename Axis::OutputGradient, BothAxes>,
          .weight_gradient = transform_points<Isa, typename Axis::WeightGradient, BothAxes>};
}

}  // namespace treadle::kernels
