// The table of a CPU's inner loops. Templates end here: the floors above see only these pointers.
// Kernels allocate nothing, start no threads and rely on no state.
#pragma once

#include "kernels/application.hpp"
#include "kernels/cell_step.hpp"
#include "kernels/contraction_list.hpp"
#include "kernels/conv_steps.hpp"
#include "kernels/epilogue_steps.hpp"
#include "kernels/integer_steps.hpp"
#include "kernels/norm_steps.hpp"
#include "kernels/thread_state.hpp"

namespace treadle {

struct DropoutFactors;
struct PoolLine;

/// The loops that write one type.
struct StorageKernels {
  void (*convert)(const Conversion&);
  void (*add)(const Addition&);
  void (*depthwise)(const DepthwiseLine&);  ///< On an input of that type.
};

struct DroppedWeights;
struct SoftmaxTotals;
struct RowDots;
struct ScoreGradients;

/// Their contracts are in attention_steps.hpp.
struct AttentionKernels {
  void (*drop)(const DroppedWeights&);
  void (*log_sum_exp)(const SoftmaxTotals&);
  void (*dot_rows)(const RowDots&);
  void (*score_gradients)(const ScoreGradients&);
};

struct KernelTable {
  const char* name;
  int lanes;  ///< The f32 values in a vector.
  /// Whether a kernel that widens B in registers is as fast as one on f32.
  bool widens_for_free;
  /// Tensors of up to this size stay in a cache that is read faster without software prefetching.
  Index unprefetched_bytes;

  ContractionList contractions;
  StorageKernels storage[float_type_count];
  IntegerKernels integers;
  void (*activate)(const ActivationBlock&);
  void (*activation_gradient)(const ActivationGradient&);
  void (*cell_forward)(const CellStep&);
  void (*cell_backward)(const CellGradient&);
  void (*dropout)(const Dropout&);
  void (*depthwise_gradient)(const DepthwiseLine&);
  void (*spread)(const Spread&);
  WinogradKernels winograd_squares[2];  ///< Tiles of 4 x 4, and of 2 x 2.
  WinogradKernels winograd_line;
  void (*pixel_magnitudes)(const PixelMagnitudes&);
  NormKernels norms;
  AttentionKernels attention;
  void (*rotate_halves)(const HalfRotation&);
  void (*pool)(const PoolLine&);
  void (*pool_gradient)(const PoolLine&);
  void (*convert_indices)(const Conversion&);  ///< Between s32 and s64, of values that s32 holds.
  void (*widen_booleans)(const Conversion&);   ///< To f32 rows.
  void (*dropout_factors)(const DropoutFactors&);
  void (*apply)(const Application&);
  void (*interpolate)(const Interpolation&);
  /// Null unless kernels change such a state.
  void (*save_thread)(ThreadState&);
  void (*restore_thread)(const ThreadState&);

  TREADLE_INLINE StorageKernels& of(DataType type) { return storage[static_cast<int>(type)]; }
  const StorageKernels& of(DataType type) const { return storage[static_cast<int>(type)]; }

  /// Between two float types, or two integer ones.
  void convert(const Conversion& work) const {
    (is_integer(work.target.type) ? integers.convert : of(work.target.type).convert)(work);
  }

  /// With no query, the kernel that multiplies f32 by f32.
  const ContractionKernel& select(const KernelQuery& query = {}) const {
    return *contractions.find(query);
  }
};

}  // namespace treadle
