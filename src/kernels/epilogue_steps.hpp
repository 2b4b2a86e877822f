// The contracts of the kernels that convert blocks, and finish them after a product.
#pragma once

#include "base/matrix.hpp"
#include "treadle/options.hpp"

namespace treadle {

/// ReLU or a clamp, which costs a kernel next to nothing while its values are in registers.
struct Bounds {
  bool apply = false;
  float min = 0;
  float max = 0;
};

/// A copy between any types and strides. The target may be the source.
struct Conversion {
  Index rows;
  Index columns;
  Matrix source;
  Matrix target;
  DataType rounding = DataType::f32;  ///< An f32 target gets only values that this type holds.
};

/// output = values + residual, within the bounds. The residual may be absent, and the output may be
/// either addend. All may have any type and strides, but contiguous rows are the fast ones.
struct Addition {
  Index rows;
  Index columns;
  Matrix values;
  Matrix residual;
  Matrix output;
  Bounds bounds = {};
};

/// output = activation(values), on f32 rows, for the activations that are no bounds. The output may
/// be the values.
struct ActivationBlock {
  Index rows;
  Index columns;
  Matrix values;
  Matrix output;
  Activation activation;
};

/// result = output_gradient * activation'(preactivation)
struct ActivationGradient {
  Index rows;
  Index columns;
  Matrix output_gradient;
  Matrix preactivation;
  Matrix result;
  Activation activation;
};

}  // namespace treadle
