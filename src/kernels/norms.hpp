// Norms along rows, and the sums and scaling of lines.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/norm_steps.hpp"

namespace treadle::kernels {

template <class Isa>
class Norms {
  using Vec = typename Isa::Vec;
  using Fold = Folds<Isa>;
  static constexpr Index lanes = Isa::lanes;

 public:
  static void normalize(const NormRows& given) {
    const NormRows work = given;
    // A row is measured before the previous one is written, which hides the root and the division.
    Moments next = measure(work, 0);
    for (Index row = 0; row < work.rows; ++row) {
      const Moments moments = next;
      if (row + 1 < work.rows) next = measure(work, row + 1);
      const float* input = row_of(work.input, row);
      float* output = row_of(work.output, row);
      for_each_vector<Isa>(work.length, [&](Index column, Index count) TREADLE_LAMBDA {
        const Vec x = load<Isa>(input + column, count);
        Vec y = (x - moments.centre - moments.excess) * moments.factor;
        if (work.weight != nullptr) y *= load<Isa>(work.weight + column, count);
        if (work.bias != nullptr) y += load<Isa>(work.bias + column, count);
        store<Isa>(output + column, y, count);
      });
    }
  }

  static void sum_lines(const LineSums& work) {
    if (work.block.values.column_stride == 1) {
      sum_along(work);
    } else if (work.centres != nullptr) {
      sum_across<true>(work);
    } else {
      sum_across<false>(work);
    }
  }

  static void scale_lines(const LineScaling& given) {
    const LineScaling work = given;
    const LineBlock& block = work.block;
    const auto scale = [&](const float* input, float* output, Index length,
                           const auto& coefficient) TREADLE_LAMBDA {
      for_each_vector<Isa>(length, [&](Index i, Index count) TREADLE_LAMBDA {
        const Vec x = load<Isa>(input + i, count);
        const Vec factor = coefficient(work.factors, i, count);
        store<Isa>(output + i,
                   work.centres == nullptr ? x * factor
                                           : Isa::fma(x - coefficient(work.centres, i, count),
                                                      factor, coefficient(work.offsets, i, count)),
                   count);
      });
    };
    if (block.values.column_stride == 1) {
      for (Index line = 0; line < block.lines; ++line) {
        scale(row_of(block.values, line), row_of(work.output, line), block.length,
              [=](const float* all, Index, Index) TREADLE_LAMBDA { return Isa::splat(all[line]); });
      }
      return;
    }
    for (Index step = 0; step < block.length; ++step) {
      scale(row_of(block.values.transposed(), step), row_of(work.output.transposed(), step),
            block.lines, [](const float* all, Index line, Index count) TREADLE_LAMBDA {
              return load<Isa>(all + line, count);
            });
    }
  }

 private:
  TREADLE_INLINE static float* row_of(const Matrix& matrix, Index row) {
    return matrix.floats() + row * matrix.row_stride;
  }

  /// The mean is centre + excess, since one f32 cannot hold a large mean closely enough.
  struct Moments {
    float centre;
    float excess;
    float factor;
  };

  /// One pass is enough unless the mean outweighs the deviation, so that the variance would cancel.
  [[gnu::noinline]] static Moments measure(const NormRows& work, Index row) {
    const double share = 1 / static_cast<double>(work.length);
    float centre = 0;
    for (bool is_centred = false;; is_centred = true) {
      const auto sums = Fold::deviations(row_of(work.input, row), work.length, centre);
      const double excess = work.centres ? sums.values * share : 0;
      const double variance = sums.squares * share - excess * excess;
      if (is_centred || !work.centres || (excess * excess <= variance && variance < 1e30)) {
        const float spread = (variance < 0 ? 0 : static_cast<float>(variance)) + work.epsilon;
        return {centre, static_cast<float>(excess), 1 / __builtin_sqrtf(spread)};
      }
      centre = static_cast<float>(excess);
    }
  }

  static void sum_along(const LineSums work) {
    for (Index line = 0; line < work.block.lines; ++line) {
      const float* row = row_of(work.block.values, line);
      if (work.centres != nullptr) {
        const auto sums = Fold::deviations(row, work.block.length, work.centres[line]);
        work.sums[line] = static_cast<float>(sums.values);
        work.squares[line] = static_cast<float>(sums.squares);
      } else {
        const auto term = [=](Index i, Index count)
                              TREADLE_LAMBDA { return load<Isa>(row + i, count); };
        const auto sums = Fold::template add<false>(work.block.length, term);
        work.sums[line] = static_cast<float>(sums.values);
      }
    }
  }

  template <bool WithSquares>
  static void sum_across(const LineSums work) {
    constexpr int wide = Fold::chains;
    Index line = 0;
    for (; line + wide * lanes <= work.block.lines; line += wide * lanes) {
      sum_strip<WithSquares, wide>(work, line, lanes);
    }
    for (; line < work.block.lines; line += lanes) {
      sum_strip<WithSquares, 1>(work, line, work.block.lines - line);
    }
  }

  template <bool WithSquares, int Vectors>
  TREADLE_INLINE static void sum_strip(const LineSums& work, Index line, Index count) {
    Vec centres[Vectors] = {};
    Vec sums[Vectors] = {};
    Vec squares[Vectors] = {};
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if (WithSquares) centres[v] = load<Isa>(work.centres + line + v * lanes, count);
    }
    for (Index step = 0; step < work.block.length; ++step) {
      const float* values = row_of(work.block.values.transposed(), step) + line;
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec x = load<Isa>(values + v * lanes, count) - centres[v];
        sums[v] += x;
        if (WithSquares) squares[v] = Isa::fma(x, x, squares[v]);
      }
    }
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      store<Isa>(work.sums + line + v * lanes, sums[v], count);
      if (WithSquares) store<Isa>(work.squares + line + v * lanes, squares[v], count);
    }
  }
};

}  // namespace treadle::kernels
