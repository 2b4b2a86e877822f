// The contracts of the kernels behind both passes of the norms, and softmax's gradient. Their
// matrices have contiguous rows of f32, and each output may be an input.
#pragma once

#include "kernels/epilogue_steps.hpp"

namespace treadle {

enum class RowStatistics : std::uint8_t {
  exact,    ///< Measured. The mean is subtracted more closely than one f32 can hold it.
  rounded,  ///< Measured, and used as they are stored.
  given,
};

/// output = (input - mean) * inverse_deviation * weight + bias, along rows.
struct NormRows {
  Index rows;
  Index length;
  Matrix input;
  Matrix output;
  const float* weight;  ///< Optional, like the bias.
  const float* bias;
  float epsilon;
  bool centres;  ///< If not, the mean is zero.
  RowStatistics statistics;
  float* means;
  float* inverse_deviations;
};

struct NormGradientRows {
  Index rows;
  Index length;
  Matrix input;
  Matrix output_gradient;
  Matrix input_gradient;  ///< Optional, like the weight.
  const float* weight;
  bool centres;
  const float* means;
  const float* inverse_deviations;
  float* weight_sums;  ///< Optional, together. The rows' gradients are added to them.
  float* bias_sums;
};

/// Both passes of softmax also take up to so many rows, of up to that length, whose row stride
/// is 1.
inline constexpr Index most_rows_across = 256;

struct SoftmaxGradientRows {
  Index rows;
  Index length;
  Matrix output_gradient;
  Matrix output;
  Matrix input_gradient;
  bool logarithm;
  bool zeroes_masked_rows;
};

/// Some pixels of some channels. The arrays that come with it have a value for each channel.
struct ChannelBlock {
  static constexpr Index most_channels = 1024;

  Index rows;
  Index columns;
  bool channels_last;  ///< A channel is a column, and otherwise a row.
  Matrix input;
};

/// Takes a block into each channel's mean, and its sum of squares about that mean.
struct ChannelMoments {
  ChannelBlock block;
  Index pixels_before;  ///< If none, the arrays hold nothing yet.
  double* means;
  double* squares;
};

/// (input - centre) * factor + offset
struct ChannelMap {
  const float* centres;
  const float* factors;
  const float* offsets;
};

/// output = map(input) + residual, within the bounds. The residual is optional.
struct ChannelScaling {
  ChannelBlock block;
  ChannelMap map;
  Matrix residual;
  Matrix output;
  Bounds bounds = {};
};

/// Stands for g, which is `gradient`, or zero where the preactivation is at or beyond a bound.
struct ChannelGradient {
  ChannelBlock block;
  ChannelMap map;
  Matrix gradient;
  Bounds bounds = {};
  Matrix preactivation = {};  ///< If it is absent, it is map(input).
};

/// Adds g to `sums`, and g * (input - centre) to `products`.
struct ChannelGradientSums {
  ChannelGradient of;
  double* sums;
  double* products;
  Matrix copy;  ///< Optional. It gets g.
};

/// result = g * factor + (input - centre) * slope + shift
struct ChannelInputGradient {
  ChannelGradient of;
  const float* slopes;  ///< Optional, together with the shifts.
  const float* shifts;
  Matrix result;
};

}  // namespace treadle
