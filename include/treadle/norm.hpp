// output = activation((input - mean) * inverse_deviation * weight + bias + residual)
// inverse_deviation = 1 / sqrt(variance + epsilon)
//
//   kind        input                   weight, bias   statistics
//   layer, rms  [rows..., features]     [features]     [rows...]
//   group       [batch, channels, ...]  [channels]     [batch, groups]
//   batch       [batch, channels, ...]  [channels]     [channels]
//
// Every tensor may have any type and any strides. Weight and bias are optional. What a call writes
// must not overlap anything else, except that `output` may be `input` or `residual` itself, and
// `input_gradient` may be `output_gradient`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/layer_tensors.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

enum class NormKind : std::uint8_t { layer, rms, group, batch };

struct NormSpec {
  NormKind kind = NormKind::layer;
  float epsilon = 1e-5F;
  Index groups = 1;  ///< Of a group norm. One for each channel makes an instance norm.
  Activation activation = {};
  /// Of a batch norm: it takes the running statistics as constants, rather than the batch's own.
  bool uses_running_statistics = false;
  float momentum = 0.1F;  ///< The batch's share of the new running statistics.
};

/// All that a forward pass may be given besides.
struct NormExtras {
  ConstTensorView residual = {};
  TensorView preactivation = {};  ///< Receives the value before the activation.
  /// These two receive the statistics, for `backward`. RMS norm has no mean.
  TensorView mean = {};
  TensorView inverse_deviation = {};
  /// Of a batch norm. They are updated in place, with the unbiased variance, unless the spec uses
  /// them: then they are needed, and only read.
  TensorView running_mean = {};
  TensorView running_variance = {};
};

/// The tensors of a backward pass. Only the gradients that are given are computed.
struct NormGradients {
  ConstTensorView output_gradient = {};
  ConstTensorView input = {};
  ConstTensorView weight = {};  ///< These two as the forward pass had them.
  ConstTensorView bias = {};
  ConstTensorView mean = {};  ///< These two as the forward pass gave them.
  ConstTensorView inverse_deviation = {};
  /// Needed if there was both an activation and a residual. Otherwise it is computed again, to the
  /// same bits if the statistics are f32. After ReLU or a clamp, the output serves too.
  ConstTensorView preactivation = {};
  TensorView input_gradient = {};
  TensorView weight_gradient = {};
  TensorView bias_gradient = {};
  TensorView residual_gradient = {};
  /// Add to `weight_gradient` and `bias_gradient`, rather than overwrite.
  bool accumulate = false;
};

/// Immutable and cheap to copy: one Norm serves every shape and many threads at once.
class TREADLE_API Norm {
 public:
  explicit Norm(const NormSpec& spec = {});

  const NormSpec& spec() const { return spec_; }

  /// That of `mean` and `inverse_deviation`.
  Dims statistics_shape(const Dims& input) const;

  /// Enough for any call of that pass on this shape or a smaller batch, with up to `workers`
  /// workers.
  std::size_t scratch_bytes(const Dims& input, int workers, Pass pass = Pass::forward) const;

  void forward(const ConstTensorView& input, const Weights& weights, const TensorView& output,
               const Context& context = {}, const NormExtras& extras = {}) const;

  void backward(const NormGradients& tensors, const Context& context = {}) const;

 private:
  NormSpec spec_;
};

}  // namespace treadle
