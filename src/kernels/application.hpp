// The contracts of the kernels behind elementwise chains and resizing. All their memory is f32.
#pragma once

#include "kernels/instruction.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// Contiguous values, or with a step of 0, one whole vector that stands for all of them.
struct Operand {
  const float* data;
  Index step;
};

/// result[i] = function(arguments[0][i], ...), and the result may be an argument. Constants,
/// copies, activations and their gradients are not this kernel's: they are the epilogue's.
struct Application {
  Function function;
  Index count;
  Operand arguments[3];
  float* result;
};

/// The two inputs around an output, along one axis.
struct Neighbours {
  Index first;
  Index second;
  float weight;  ///< Of the second.
};

/// One line of a resized image. Channels are contiguous on both sides.
struct Interpolation {
  int axes;  ///< How many are blended: 0 copies the first neighbour, and 1 reads only `upper`.
  Index count;
  Index channels;
  const Neighbours* columns;
  const float* upper;
  const float* lower;
  float lower_weight;
  Index input_stride;
  float* output;
  Index output_stride;
};

}  // namespace treadle
