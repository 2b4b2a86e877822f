// output[r, o] = activation(sum over i of input[r, i] * weight[o, i] + bias[o] + residual[r, o])
//
// "Rows" are all the axes but the last. There may be none or several, and several must be
// addressable by a single stride, as they are in any dense tensor. Strides are otherwise free, so
// weights that are stored as [in, out] are just a transposed view.
//
// `weight` and `output` have the types that the spec names. Every other tensor may have any type.
// What a call writes must not overlap anything else, except that `residual` may be `output` itself.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/layer_tensors.hpp"
#include "treadle/options.hpp"
#include "treadle/packed_weights.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

struct LinearSpec {
  Index in_features = 0;
  Index out_features = 0;
  Activation activation = {};
  DataType weight_type = DataType::f32;
  Math math = Math::f32;
  DataType output_type = DataType::f32;
  Quantize quantize = Quantize::none;
  /// An s8 weight lies within -64 to 64, which x86 without VNNI multiplies faster. It is checked.
  bool reduced_range = false;
};

/// Immutable and cheap to copy: one Linear serves many layers and many threads at once.
class TREADLE_API Linear {
 public:
  explicit Linear(const LinearSpec& spec);

  const LinearSpec& spec() const;
  /// Whether it multiplies integers. With `quantize`, false means that it stays in float.
  bool is_quantized() const;

  std::size_t packed_bytes() const;
  PackedWeights pack(const ConstTensorView& weight, const ConstTensorView& bias = {},
                     const Context& context = {}) const;
  /// Packs into `packed_bytes()` of the host's memory, which must outlive the result.
  PackedWeights pack_into(std::span<std::byte> memory, const ConstTensorView& weight,
                          const ConstTensorView& bias = {}, const Context& context = {}) const;
  /// The same two, with the scales and zero points of an s8 weight.
  PackedWeights pack(const Weights& weights, const Context& context = {}) const;
  PackedWeights pack_into(std::span<std::byte> memory, const Weights& weights,
                          const Context& context = {}) const;

  /// Enough for any call of that pass with up to `rows` rows and up to `workers` workers.
  std::size_t scratch_bytes(Index rows, int workers, Pass pass = Pass::forward) const;

  void forward(const ConstTensorView& input, const PackedWeights& weights, const TensorView& output,
               const Context& context = {}, const Extras& extras = {}) const;
  void forward(const ConstTensorView& input, const Weights& weights, const TensorView& output,
               const Context& context = {}, const Extras& extras = {}) const;

  void backward(const Gradients& tensors, const Context& context = {}) const;

 private:
  friend struct Internals;
  struct Operator;
  std::shared_ptr<const Operator> operator_;
};

}  // namespace treadle
