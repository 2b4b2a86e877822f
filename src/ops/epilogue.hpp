#pragma once

#include "kernels/kernels.hpp"

namespace treadle {

/// output = activation(values + residual), over a block that is still in the cache. Each matrix may
/// have any type and strides, and `output` may be `values` or `residual`.
struct Epilogue {
  Index rows = 0;
  Index columns = 0;
  Matrix values = {};
  Matrix residual = {};
  Matrix preactivation = {};  ///< If present, it gets values + residual.
  Matrix output = {};
  Activation activation = {};
  Quantization quantization = {};  ///< Of a u8 or s8 output. An s32 one gets s32 values alone.
  /// For a backward pass: output = (values + residual) * activation'(preactivation), which is read.
  bool differentiates = false;
};

void finish(const KernelTable& kernels, const Epilogue& block);

}  // namespace treadle
