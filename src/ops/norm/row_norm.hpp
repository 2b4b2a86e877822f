// Layer norm and RMS norm.
#pragma once

#include "ops/norm/arguments.hpp"
#include "ops/norm/rows.hpp"

namespace treadle {

/// The weight and the bias, which each tile widens in its worker's scratch unless they are f32.
class RowParameters {
 public:
  struct Floats {
    const float* weight;
    const float* bias;
  };

  RowParameters() = default;
  RowParameters(const ConstTensorView& weight, const ConstTensorView& bias, Index length,
                Layout& own);

  Floats read(const Worker& worker) const;

 private:
  Matrix weight_;
  Matrix bias_;
  Index length_ = 0;
  Buffers widened_;
};

/// One forward pass, planned. It is one phase of any team that meets its needs.
class RowNormCall {
 public:
  RowNormCall(const NormSpec& spec, const NormTensors& tensors, int workers);

  static TeamNeeds needs_bound(const Dims& input, int workers);

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const;

 private:
  enum Tensor : std::uint8_t { input, output, residual, preactivation, mean, inverse_deviation };

  void normalize(const TensorBlock& block, const RowParameters::Floats& parameters,
                 const Worker& worker) const;

  NormSpec spec_;
  bool rounds_mean_;
  bool has_epilogue_;
  RowBlocks rows_;
  RowParameters parameters_;
  const std::byte* first_output_;
  Matrix rounded_;
  Index rounder_offset_ = 0;
  TeamNeeds needs_;
};

/// One backward pass, planned. It is one phase over the rows, in which each slice of them also sums
/// its share of the weight's and the bias's gradients, and a second that adds those shares.
class RowNormGradientCall {
 public:
  RowNormGradientCall(const NormSpec& spec, const NormGradients& tensors, int workers);

  static TeamNeeds needs_bound(const Dims& input, int workers);

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const;

 private:
  enum Tensor : std::uint8_t {
    input,
    output_gradient,
    input_gradient,
    preactivation,
    residual_gradient,
    mean,
    inverse_deviation
  };

  /// The weight's, and then the bias's.
  double* totals_of(Index slice, const Worker& worker) const;
  void run_slice(Index slice, const Worker& worker) const;
  void differentiate(const TensorBlock& block, const RowParameters::Floats& parameters,
                     const Matrix& sums, const Worker& worker) const;
  void add_slices(Range columns, const Worker& worker) const;

  NormSpec spec_;
  Index length_ = 0;
  RowBlocks rows_;
  RowParameters parameters_;
  ParameterGradients parameter_gradients_;
  Index slices_ = 0;
  Buffers sums_;
  TeamNeeds needs_;
};

}  // namespace treadle
