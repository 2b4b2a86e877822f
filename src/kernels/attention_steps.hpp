// The contracts of the kernels that attention needs to train. A block is f32 [key, query], and its
// rows and all lists of queries are padded to whole vectors.
#pragma once

#include <cstdint>

#include "base/matrix.hpp"

namespace treadle {

/// Of a block: one panel of the widest ISA.
inline constexpr Index most_block_queries = 64;

/// A weight becomes 0 if a hash of its place falls below the threshold. The others count `scale`
/// times.
struct WeightDropout {
  std::uint64_t query_stream = 0;  ///< Both are random, and belong to one head.
  std::uint64_t key_stream = 0;
  Index first_query = 0;  ///< The block's corner.
  Index first_key = 0;
  std::int32_t threshold = 0;
  float scale = 1;
};

/// Only zeroes them. The scale belongs to the totals, where it is not rounded to bf16.
struct DroppedWeights {
  Index keys;
  Index queries;
  Matrix weights;
  WeightDropout dropout;
};

/// Turns the maxima that a running softmax left into log-sum-exps, or zero if no key was seen.
struct SoftmaxTotals {
  Index queries;
  float* maxima;
  const float* reciprocals;
};

/// dots[row] = the sum of left[row, :] * right[row, :], which have any float types and strides.
struct RowDots {
  Index rows;
  Index length;
  Matrix left;
  Matrix right;
  float* dots;
  DataType left_rounding;
};

/// The softmax, backwards. With each query's shift, factor and centre, and dropout's factor d:
///
///   p         = e^(scale * scores + mask - shift) * factor
///   scores    = p * d
///   gradients = p * (gradients * d - centre) * scale
struct ScoreGradients {
  Index keys;
  Index queries;
  Index stride;  ///< Of all three blocks.
  float* scores;
  float* gradients;
  float* mask_gradients;  ///< Optional: the gradients without the scale.
  Matrix mask;            ///< It and the next two are as in a `ScoreBlock`.
  float scale;
  Index diagonal;
  const float* shifts;
  const float* factors;
  const float* centres;
  const WeightDropout* dropout;  ///< Optional.
};

}  // namespace treadle
