// The sums and the scaling of lines, whichever way those lie in memory.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/norm_steps.hpp"

namespace treadle::kernels {

template <class Isa>
class LineBlocks {
  using Vec = typename Isa::Vec;
  using Fold = Folds<Isa>;
  static constexpr Index lanes = Isa::lanes;

 public:
  static void sum(const LineSums& work) {
    work.block.values.column_stride == 1 ? sum_along(work) : sum_across(work);
  }

  static void scale(const LineScaling& given) {
    const LineScaling work = given;
    const LineBlock& block = work.block;
    const auto scale_row = [&](const float* input, float* output, Index length,
                               const auto& factor) TREADLE_LAMBDA {
      for_each_vector<Isa>(length, [&](Index i, Index count) TREADLE_LAMBDA {
        store<Isa>(output + i, load<Isa>(input + i, count) * factor(i, count), count);
      });
    };
    if (block.values.column_stride == 1) {
      for (Index line = 0; line < block.lines; ++line) {
        scale_row(row_of(block.values, line), row_of(work.output, line), block.length,
                  [&](Index, Index) TREADLE_LAMBDA { return Isa::splat(work.factors[line]); });
      }
      return;
    }
    for (Index step = 0; step < block.length; ++step) {
      scale_row(row_of(block.values.transposed(), step), row_of(work.output.transposed(), step),
                block.lines, [&](Index line, Index count) TREADLE_LAMBDA {
                  return load<Isa>(work.factors + line, count);
                });
    }
  }

 private:
  static void sum_along(const LineSums work) {
    for (Index line = 0; line < work.block.lines; ++line) {
      const float* row = row_of(work.block.values, line);
      const auto term = [=](Index i, Index count)
                            TREADLE_LAMBDA { return load<Isa>(row + i, count); };
      work.sums[line] =
          static_cast<float>(Fold::template add<false>(work.block.length, term).values);
    }
  }

  static void sum_across(const LineSums work) {
    constexpr int wide = Fold::chains;
    Index line = 0;
    for (; line + wide * lanes <= work.block.lines; line += wide * lanes) {
      sum_strip<wide>(work, line, lanes);
    }
    for (; line < work.block.lines; line += lanes)
      sum_strip<1>(work, line, work.block.lines - line);
  }

  template <int Vectors>
  TREADLE_INLINE static void sum_strip(const LineSums& work, Index line, Index count) {
    Vec sums[Vectors] = {};
    for (Index step = 0; step < work.block.length; ++step) {
      const float* values = row_of(work.block.values.transposed(), step) + line;
      TREADLE_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v] += load<Isa>(values + v * lanes, count);
    }
    TREADLE_UNROLL
    for (int v = 0; v < Vectors; ++v) store<Isa>(work.sums + line + v * lanes, sums[v], count);
  }
};

}  // namespace treadle::kernels
