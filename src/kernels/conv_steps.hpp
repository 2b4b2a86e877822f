// The contracts of the kernels that only convolution uses.
#pragma once

#include <cstddef>

#include "kernels/contraction.hpp"

namespace treadle {

/// One line of a convolution in which each channel meets only its own lane:
///
///   pixel[x, c] = bias[c] + the sum over terms t and k < taps of
///                 input[t][first + x * stride + k * dilation, c] * weights[t][k, c]
///
/// Positions outside [0, positions) count as zeros. For the gradient the roles turn: `pixels` is
/// read, and its products with the input are added to `weights`. Channels are whole vectors,
/// except that with a bias the last may overlap the one before or, with no group, be the only one
/// and partial. The weights and the bias are read in whole vectors even then.
///
/// An input that is not f32 needs whole vectors, a bias, no group, no dilation, and up to 3 x 3
/// taps with a stride of 1, or three taps with a stride of 2.
struct DepthwiseLine {
  Index count;
  Index channels;
  const std::byte* input;
  Index position_bytes;
  Index positions;
  Index first;
  Index stride;
  Index dilation;
  std::byte* weights;
  Index tap_bytes;
  Index taps;
  const Term* terms;  ///< Offsets into `input` and `weights`.
  Index term_count;
  std::byte* pixels;
  DataType pixel_type;  ///< f32, or the input's.
  Index pixel_bytes;
  const float* bias;  ///< If null, the sums are added to what `pixels` holds.
  /// If not 1, a power of two within a vector: each channel takes every input of its group of that
  /// many, with weights that are `input_bytes` apart.
  Index group;
  Index input_bytes;
  /// If not 0, the way to the next line's input and pixels, which are fetched meanwhile.
  Index next_input_bytes;
  Index next_pixel_bytes;
  Bounds bounds;
};

/// Gives each output channel of a narrow group its own copy of each of the group's inputs:
/// target[r, j * target_step + c] = source[r, (skipped + c) / outputs * inputs + j], for j <
/// inputs. It reads and writes whole vectors.
struct Spread {
  Index rows;
  Index channels;
  Index inputs;
  Index outputs;
  Index skipped;
  Matrix source;
  Matrix target;
  Index target_step;
};

/// Raises largest[p] to the largest magnitude among the contiguous channels of pixel p. A NaN
/// counts as infinity.
struct PixelMagnitudes {
  Index pixels;
  Index channels;
  const float* source;
  Index pixel_stride;
  float* largest;
};

/// A linear map from one small grid of points to another, for each of many channels. A point's
/// channels are contiguous, at its offset in floats.
struct PointTransform {
  Index channels;
  const float* source;
  const Index* source_points;
  float* target;
  const Index* target_points;
  const float* bias = nullptr;  ///< Added to each target, by the output's transform.
  Index repeats = 1;
  Index source_step = 0;
  Index target_step = 0;
};

/// Winograd's F(4, 3) on the points 0, sqrt 2, -sqrt 2, infinity, 1 / sqrt 2 and -1 / sqrt 2, which
/// lose five times less than the usual ones. F(2, 3) takes the first four of them, and so can use a
/// corner of the same transformed weights.
struct WinogradKernels {
  using Function = void (*)(const PointTransform&);

  int tile_rows;
  int tile_columns;
  int plane_rows;
  int plane_columns;
  Function weights;          ///< From taps to planes.
  Function input;            ///< From a tile and its margin to planes.
  Function output;           ///< From planes to a tile.
  Function output_gradient;  ///< The transposes of `output`...
  Function weight_gradient;  ///< ...and of `weights`.
};

}  // namespace treadle
