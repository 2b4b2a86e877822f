#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "precision.hpp"

namespace bench {

using Sizes = std::vector<std::int64_t>;

struct ConvAxis {
  std::int64_t input;
  std::int64_t output;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t dilation;  ///< 1 means none.
  std::int64_t padding;
  std::int64_t padding_end;
};

/// A convolution on the harness's tensors, which are all dense with their channels last.
/// `_Call` in bench/conv/native_loops.py mirrors it.
struct ConvCall {
  std::int64_t batch;
  std::int64_t groups;
  std::int64_t in_channels;
  std::int64_t out_channels;
  std::int64_t rank;
  ConvAxis axes[3];
  void* input;
  void* weight;
  float* bias;
  void* output;
  float* output_gradient;
  float* input_gradient;
  float* weight_gradient;
  Precision precision;

  /// `sizes`, followed by that field of each spatial axis.
  Sizes each(std::int64_t ConvAxis::* field, Sizes sizes = {}) const {
    for (std::int64_t axis = 0; axis < rank; ++axis) sizes.push_back(axes[axis].*field);
    return sizes;
  }

  Sizes input_shape() const { return each(&ConvAxis::input, {batch, in_channels}); }
  Sizes output_shape() const { return each(&ConvAxis::output, {batch, out_channels}); }
  Sizes weight_shape() const {
    return each(&ConvAxis::kernel, {out_channels, in_channels / groups});
  }
};

inline Sizes channels_last_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  std::int64_t step = shape[1];
  for (std::size_t axis = shape.size() - 1; axis > 1; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  strides[0] = step;
  return strides;
}

}  // namespace bench
