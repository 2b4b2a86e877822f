// The contracts of the kernels behind norms, softmax, sums and attention. They work on f32
// unless they say otherwise, and each output may be its input.
#pragma once

#include "base/matrix.hpp"

namespace treadle {

// In norm_blocks.hpp.
struct NormRows;
struct NormGradientRows;
struct ChannelMoments;
struct ChannelScaling;
struct ChannelGradientSums;
struct ChannelInputGradient;
struct SoftmaxGradientRows;

/// Rows are contiguous, or else adjacent and within `most_rows_across` of norm_blocks.hpp.
struct SoftmaxRows {
  Index rows;
  Index length;
  Matrix input;
  Matrix output;
  bool logarithm;
  bool zeroes_masked_rows;
  bool may_flush = false;  ///< Weights that would be denormal may be zero.
  /// Optional, with `may_flush`: each row's maximum, and its sum of e^(x - maximum).
  float* maxima = nullptr;
  float* totals = nullptr;
};

/// A line in each row of `values`. One of the two strides is 1.
struct LineBlock {
  Index lines;
  Index length;
  Matrix values;
};

struct LineSums {
  LineBlock block;
  float* sums;
};

/// output = x * factors[line], contiguous as the block is.
struct LineScaling {
  LineBlock block;
  Matrix output;
  const float* factors;
};

/// One step of a running softmax down each column of scores[key, query]. With x = scale * score +
/// mask, it raises each maximum to cover x, replaces the scores by e^(x - maximum), and adds those
/// to the totals. All arrays are padded to whole vectors of queries, but for the mask.
struct ScoreBlock {
  Index keys;
  Index queries;
  Matrix scores;
  Matrix mask;  ///< Optional. Its column stride is 0 or 1.
  float scale;
  Index diagonal;  ///< A query sees the keys up to its own number plus this.
  bool is_first;   ///< The maxima and totals hold nothing yet.
  bool is_last;    ///< Leaves the reciprocal of each total, or zero for zero.
  float* maxima;
  float* totals;
  float* corrections;  ///< The factors that bring earlier sums to the new maxima.
};

/// Rotary embedding of rows of 2 * `half` values, in any float types. Value i pairs with i + half.
struct HalfRotation {
  Index rows;
  Index half;
  Matrix input;
  Matrix cosines;
  Matrix sines;
  Matrix output;
  Index second_angles;  ///< Where those of the second half begin.
};

struct NormKernels {
  void (*normalize)(const NormRows&);
  void (*normalize_gradient)(const NormGradientRows&);
  void (*measure_channels)(const ChannelMoments&);
  void (*scale_channels)(const ChannelScaling&);
  void (*add_channel_gradients)(const ChannelGradientSums&);
  void (*channel_input_gradient)(const ChannelInputGradient&);
  void (*softmax)(const SoftmaxRows&);
  void (*softmax_gradient)(const SoftmaxGradientRows&);
  void (*sum_lines)(const LineSums&);
  void (*scale_lines)(const LineScaling&);
  void (*weigh_scores)(const ScoreBlock&);
};

}  // namespace treadle
