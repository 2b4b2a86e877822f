// Convolution in one, two or three dimensions, plain or transposed, as PyTorch defines it:
//
//   output = activation(convolution(input, weight) + bias + residual)
//
// Images are [batch, channels, spatial axes...], with any strides. Channels last is the native
// layout; any other is converted tile by tile. `weight` is [out_channels, in_channels / groups,
// kernel...], or [in_channels, out_channels / groups, kernel...] if transposed.
//
// `weight` and `output` have the types that the spec names. Every other tensor may have any type.
// What a call writes must not overlap anything else, except that `residual` may be `output` itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/layer_tensors.hpp"
#include "treadle/options.hpp"
#include "treadle/packed_weights.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

enum class ConvAlgorithm : std::uint8_t {
  automatic,  ///< The cheapest for each call and pass, by a formula of its sizes.
  direct,     ///< Any convolution. It includes 1x1 as a product, first and last layers.
  depthwise,  ///< Groups of up to 16 inputs and outputs, of one input, or of up to 1024 into one.
  /// Kernels of 3, 3x3 or up to 7x3x3, with no stride or dilation. It errs about twice as much, and
  /// leaves to the direct algorithm each tile and filter that it would spoil.
  winograd,
};

struct ConvSpec {
  Index in_channels = 0;
  Index out_channels = 0;
  Dims kernel = {};  ///< One size for each spatial axis. Each list below has as many, or none.
  Dims stride = {};
  Dims dilation = {};
  Dims padding = {};         ///< Zeros before each axis. If transposed, outputs cut from its start.
  Dims padding_end = {};     ///< The same after each axis. By default, `padding`.
  Dims output_padding = {};  ///< If transposed, outputs added to the end of each axis.
  Index groups = 1;
  bool transposed = false;
  Activation activation = {};
  DataType weight_type = DataType::f32;
  Math math = Math::f32;
  DataType output_type = DataType::f32;
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;  ///< One that does not apply is an error.
  bool winograd = true;                                ///< Whether `automatic` may choose it.
  Quantize quantize = Quantize::none;                  ///< It needs the `automatic` algorithm.
  bool reduced_range = false;                          ///< As in LinearSpec.
};

/// Immutable and cheap to copy: one Conv serves many layers, image sizes and threads at once.
class TREADLE_API Conv {
 public:
  explicit Conv(const ConvSpec& spec);

  /// With every list filled in.
  const ConvSpec& spec() const;
  /// Whether it multiplies in int8. With `quantize`, false means that it stays in float.
  bool is_quantized() const;

  Dims output_shape(const Dims& input) const;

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

  /// Enough for any call of that pass on an input of this shape, with up to `workers` workers, and
  /// for packing. It stops growing with the batch once that fills the tiles.
  std::size_t scratch_bytes(const Dims& input, int workers, Pass pass = Pass::forward) const;

  void forward(const ConstTensorView& input, const PackedWeights& weights, const TensorView& output,
               const Context& context = {}, const Extras& extras = {}) const;
  void forward(const ConstTensorView& input, const Weights& weights, const TensorView& output,
               const Context& context = {}, const Extras& extras = {}) const;

  /// The input's shape is that of `input` or `input_gradient`, one of which is needed unless only
  /// the gradients of the bias and the residual are wanted.
  void backward(const Gradients& tensors, const Context& context = {}) const;

 private:
  friend struct Internals;
  struct Operator;
  std::shared_ptr<const Operator> operator_;
};

}  // namespace treadle
