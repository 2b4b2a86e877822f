// What a node can do. Each comment lists the node's inputs; "?" marks one that may be `absent`, or
// left off the end. A node has one output unless it says otherwise.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "graph/gradient_operations.hpp"
#include "graph/sizes.hpp"
#include "ops/attention/spec.hpp"
#include "ops/elementwise/spec.hpp"
#include "ops/integer/spec.hpp"
#include "ops/linear/block_format.hpp"
#include "ops/norm/spec.hpp"
#include "ops/rearrange/spec.hpp"
#include "ops/scalar/spec.hpp"
#include "treadle/attention.hpp"
#include "treadle/conv.hpp"
#include "treadle/matmul.hpp"
#include "treadle/pool.hpp"
#include "treadle/rnn.hpp"

namespace treadle::graph {

// Views, of one input. They move nothing, but for a Reshape that no strides can express.

struct Reshape {
  bool operator==(const Reshape&) const = default;
};
/// Axis i of the output is axis `axes[i]` of the input.
struct Permute {
  std::vector<int> axes;
  bool operator==(const Permute&) const = default;
};
struct Slice {
  int axis = 0;
  Size start = {};
  Index step = 1;  ///< It may be negative.
  bool operator==(const Slice&) const = default;
};
/// Broadcasts as in NumPy.
struct Expand {
  bool operator==(const Expand&) const = default;
};

/// Which of the graph's recipes packs a node's weights. Its weights are then absent.
using Packed = std::optional<std::size_t>;

/// The inputs that LinearOp and ConvOp share.
namespace slot {
inline constexpr std::size_t input = 0;
inline constexpr std::size_t weight = 1;
inline constexpr std::size_t bias = 2;
inline constexpr std::size_t residual = 3;
inline constexpr std::size_t count = 4;
inline constexpr std::size_t preactivation = 4;  ///< Of a LinearOp that `differentiates`.
// The further ones of an IntegerLayer.
inline constexpr std::size_t input_scale = 4;
inline constexpr std::size_t input_zero_point = 5;
inline constexpr std::size_t weight_scales = 6;
inline constexpr std::size_t weight_zero_points = 7;
inline constexpr std::size_t integer_count = 8;
}  // namespace slot

/// input [rows, in], weight [out, in], bias? [out], residual? [rows, out]
///
/// With `quantize`, its input and its output may be rounded rows. With `blocks`, it has the inputs
/// of an IntegerLayer in the shapes of `BlockFormat`, and they must be frozen. A second output
/// gets the values before the activation.
struct LinearOp {
  Math math = Math::f32;
  Activation activation = {};
  Packed packed = {};
  Quantize quantize = Quantize::none;
  std::optional<BlockFormat> blocks = {};
  /// It multiplies by the activation's derivative at a fifth input, rather than activating.
  bool differentiates = false;
};

/// input [rows, in]. The output is *rounded rows*: bytes in the layout of `RoundedRows`.
struct RoundRows {};

/// Products on one input, in one phase. Each part has four inputs and one output.
struct MergedLinears {
  std::vector<LinearOp> parts;
};

/// The elementwise product of two packed layers' outputs, as in SwiGLU. Each has four inputs.
struct GatedLinears {
  LinearOp gate;
  LinearOp up;
};

/// input, weight, bias?, residual?, and if it has an `epsilon` the other inputs of a BatchNorm
///
/// The spec's types are taken from the values.
struct ConvOp {
  ConvSpec spec;
  std::optional<float> epsilon = {};  ///< Of the batch norm that packing folds into the weights.
  Packed packed = {};
  /// It is another's input gradient, and has that input's size, which strides may leave open.
  bool is_gradient = false;
};

/// Packed convolutions that each read the one before: pointwise?, depthwise and pointwise. It has
/// the inputs of the last, but for the first's image, and the outputs of all from the last back.
struct SeparableConvs {
  std::vector<ConvOp> parts;
};

/// A layer on a file's own integers, with the meaning that layer_tensors.hpp gives them.
///
/// input, weight, bias?, residual?, input scale?, input zero point?, weight scales?, weight zero
/// points?
struct IntegerLayer {
  Quantization input = {};  ///< Its two tensors change it as they do a QuantizationSpec's.
  Quantization output = {};
  Activation activation = {};
  bool reduced_range = false;
  Packed packed = {};
};
/// With the shapes of a LinearOp. It runs only once it is packed.
struct IntegerLinearOp : IntegerLayer {};
struct IntegerConvOp : IntegerLayer {
  ConvSpec spec;  ///< Of its sizes alone.
};

/// input [steps, batch, features], initial hidden?, initial cell?, and for each direction of each
/// layer the five of RnnWeights. Its outputs are the sequence, the final hidden? and the final
/// cell?
///
/// The spec's types are taken from the values.
struct RnnOp {
  RnnSpec spec;
  Packed packed = {};
};

/// input [batch, channels, ...], mean, variance, weight?, bias?
struct BatchNorm {
  float epsilon = 0;
  bool has_inverse_deviation = false;  ///< In the variance's place.
};

/// A group norm or a batch norm. A bare `NormSpec` is a layer norm or an RMS norm.
struct ChannelNorm {
  NormSpec spec;
};

/// A vector of these sizes' values.
struct SizeValues {
  std::vector<Size> sizes;
  bool operator==(const SizeValues&) const = default;
};

using Operation = std::variant<
    Reshape, Permute, Slice, Expand, LinearOp, MergedLinears, GatedLinears, ConvOp, SeparableConvs,
    RnnOp, BatchNorm, RoundRows, IntegerLinearOp, IntegerConvOp, DynamicQuantizationSpec,
    QuantizationSpec,  // input, scale?, zero point?
    MatmulSpec,        // left, right; the output's type is the value's
    AttentionSpec,     // query, key, value, mask?
    RotarySpec,        // input, cosines, sines
    NormSpec,          // input, weight?, bias?; a second output is rounded rows
    ChannelNorm,       // input, weight?, bias?
    PoolSpec,          // input; a second output is the indices
    SoftmaxSpec, ReductionSpec, PadSpec, ResizeSpec,  // input
    ConcatSpec, ChainSpec, ScalarSpec,                // any
    GatherSpec,                                       // data, indices
    ScatterSpec, IndexCopySpec,                       // data, indices, updates
    FoldSpec, RankSpec, PlacesSpec,                   // input
    SizeValues, IotaSpec, RandomSpec, TrainingNorm, NormGradient, TrainingAttention,
    AttentionGradient, ConvWeightGradient, SoftmaxGradient, PoolGradient, EmbeddingGradient>;

/// Whether it is a product on a file's weights of 4 bits, which runs only once it is packed.
inline bool has_blocks(const Operation& operation) {
  const auto* linear = std::get_if<LinearOp>(&operation);
  return linear != nullptr && linear->blocks;
}

/// Null for any other operation.
inline IntegerLayer* integer_layer_in(Operation& operation) {
  if (auto* conv = std::get_if<IntegerConvOp>(&operation)) return conv;
  return std::get_if<IntegerLinearOp>(&operation);
}

}  // namespace treadle::graph
