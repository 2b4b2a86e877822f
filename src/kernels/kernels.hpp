// The table of one ISA's inner loops. Templates end here: the floors above see only these pointers.
// Kernels allocate nothing, start no threads and keep no state.
#pragma once

#include "kernels/application.hpp"
#include "kernels/cell_step.hpp"
#include "kernels/contraction.hpp"
#include "kernels/conv_steps.hpp"
#include "kernels/norm_steps.hpp"
#include "kernels/pool_line.hpp"
#include "treadle/options.hpp"

namespace treadle {

/// output = activation(values + residual), over a block that is still in the cache. With nothing
/// else given it is a copy between any types and strides. `output` may be `values` or `residual`.
struct Epilogue {
  Index rows = 0;
  Index columns = 0;
  Matrix values = {};
  Matrix residual = {};
  Matrix preactivation = {};
  Matrix output = {};
  Activation activation = {};
  bool round_to_bf16 = false;  ///< Even if the output is f32.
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

struct KernelTable {
  const char* name;
  int lanes;  ///< The f32 values in a vector.

  ContractionKernel f32;
  /// The arithmetic of `f32`, to the bit, on a bf16 B that it widens in registers.
  ContractionKernel widening;
  /// bf16 instructions. Its `contract` is null if the ISA has none.
  ContractionKernel bf16;
  /// The same on plain rows of A, which a convolution needs.
  ContractionKernel bf16_rows;

  /// Dot products, for a few rows on a B whose depth is contiguous. They read both factors in
  /// place, and nothing past the depth. Their sums run in another order than the kernels' above.
  ContractionKernel dot_f32;
  ContractionKernel dot_bf16;
  ContractionKernel dot_rounding;  ///< B is f32, and rounded to bf16 as it is read.

  void (*finish)(const Epilogue&);
  void (*activation_gradient)(const ActivationGradient&);
  void (*cell_forward)(const CellStep&);
  void (*cell_backward)(const CellGradient&);
  void (*dropout)(const Dropout&);
  void (*depthwise)(const DepthwiseLine&);
  void (*depthwise_gradient)(const DepthwiseLine&);
  void (*spread)(const Spread&);
  WinogradKernels winograd_squares[2];  ///< Tiles of 4 x 4, and of 2 x 2.
  WinogradKernels winograd_line;
  void (*pixel_magnitudes)(const PixelMagnitudes&);
  NormKernels norms;
  void (*pool)(const PoolLine&);
  void (*apply)(const Application&);
  void (*interpolate)(const Interpolation&);

  bool has_bf16() const { return bf16.contract != nullptr; }
};

extern const KernelTable portable_kernels;
extern const KernelTable avx2_kernels;
extern const KernelTable avx512_kernels;
extern const KernelTable avx512_bf16_kernels;
extern const KernelTable neon_kernels;
extern const KernelTable neon_bf16_kernels;

}  // namespace treadle
