// The start of a layer's backward pass: its arguments, and the way back through its epilogue.
#pragma once

#include "base/checks.hpp"
#include "kernels/kernels.hpp"
#include "runtime/team.hpp"
#include "treadle/layer_tensors.hpp"

namespace treadle {

struct GradientArguments {
  explicit GradientArguments(const Gradients& tensors);

  /// Checks all against the shape of `output_gradient`, which the caller has checked.
  void check(const Dims& input_shape, const Dims& weight_shape, Index bias_size,
             DataType weight_type, const Activation& activation) const;

  Argument output_gradient;
  Argument input;
  Argument weight;
  Argument preactivation;
  Argument input_gradient;
  Argument weight_gradient;
  Argument bias_gradient;
  Argument residual_gradient;
};

struct PreactivationGradient {
  Index rows;
  Index columns;
  Activation activation;
  Matrix output_gradient;
  Matrix preactivation;
  Matrix residual_gradient;

  static Index scratch_bytes(const Activation& activation, Index rows, Index columns);

  /// The output's gradient itself if there is no activation, and else the scratch.
  Matrix result(std::byte* scratch) const;

  /// One phase, which also writes `residual_gradient`.
  void run(Worker& worker, const KernelTable& kernels, std::byte* scratch) const;
};

}  // namespace treadle
