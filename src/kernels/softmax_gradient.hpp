// The gradients of softmax and its logarithm, from their outputs.
#pragma once

#include "kernels/folds.hpp"
#include "kernels/functions.hpp"
#include "kernels/norm_blocks.hpp"
#include "kernels/softmax_across.hpp"

namespace treadle::kernels {

/// With y the output and g its gradient, that of softmax is y * (g - the sum of g * y), and that of
/// the logarithm g - e^y * the sum of g.
template <class Isa>
void softmax_gradient(const SoftmaxGradientRows& given) {
  using Vec = typename Isa::Vec;
  using Fold = Folds<Isa>;
  if (given.output.column_stride != 1) return SoftmaxAcross<Isa>::backward(given);
  const SoftmaxGradientRows work = given;
  for (Index row = 0; row < work.rows; ++row) {
    const float* gradient = row_of(work.output_gradient, row);
    const float* output = row_of(work.output, row);
    float* result = row_of(work.input_gradient, row);
    const auto write = [&](const auto& function) TREADLE_LAMBDA {
      for_each_vector<Isa>(work.length, [&](Index i, Index count) TREADLE_LAMBDA {
        store<Isa>(result + i,
                   function(load<Isa>(gradient + i, count), load<Isa>(output + i, count)), count);
      });
    };
    const auto sums =
        Fold::template add<true>(work.length, [&](Index i, Index count) TREADLE_LAMBDA {
          return typename Fold::Pair{load<Isa>(gradient + i, count), load<Isa>(output + i, count)};
        });
    // Only a masked row has outputs that are all zero, but for the logarithm of a single value. As
    // weights, those already zero any finite gradient.
    if (work.zeroes_masked_rows && (work.logarithm || __builtin_isnan(sums.products)) &&
        Fold::deviations(output, work.length, 0).values == 0) {
      write([](Vec, Vec) TREADLE_LAMBDA { return Vec{}; });
    } else if (work.logarithm) {
      const Vec total = Isa::splat(static_cast<float>(-sums.values));
      write([=](Vec g, Vec y) TREADLE_LAMBDA {
        return Isa::fma(Functions<Isa>::template scaled_exp<0>(y), total, g);
      });
    } else {
      const auto total = static_cast<float>(sums.products);
      write([=](Vec g, Vec y) TREADLE_LAMBDA { return y * (g - total); });
    }
  }
}

}  // namespace treadle::kernels
