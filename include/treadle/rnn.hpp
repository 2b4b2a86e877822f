// Recurrent layers, with PyTorch's equations, order of gates and shapes of weights.
//
// Below, `width` is the projection's size if there is one, and else the hidden size. Sequences come
// in one of three forms, which the output and both their gradients share:
//
//   [steps, batch, features]  Any strides, so "batch first" is a transposed view. With `lengths`,
//                             padding is never read, and is written as zeros.
//   [steps, features]         One sequence. Its states have no batch axis either.
//   [rows, features]          With `batch_sizes`: the rows of each step, one step after another.
//
// The output has directions * width features, and a state is [layers * directions, batch, size].
// Weights, biases aside, and the output have the types that the spec names. Every other tensor may
// have any type. States are f32 between steps and between layers.
//
// What a call writes must not overlap anything else, except that a final state may be the initial
// one itself. On packed weights and in one direction, a sequence that is fed in chunks with its f32
// state carried over gives the bits of one call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/packed_weights.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

struct RnnSpec {
  Cell cell = Cell::lstm;
  Index input_size = 0;
  Index hidden_size = 0;
  Index projection_size = 0;  ///< Of an LSTM alone; 0 means none.
  Index layers = 1;           ///< At most 1024.
  bool bidirectional = false;
  DataType weight_type = DataType::f32;
  Math math = Math::f32;
  DataType output_type = DataType::f32;
  Quantize quantize = Quantize::none;
};

/// Of one direction of one layer. Calls take one for each, with the direction changing fastest.
template <class Void>
struct BasicRnnWeights {
  BasicTensorView<Void> input_weight = {};   ///< [gates * hidden_size, the layer's input size]
  BasicTensorView<Void> hidden_weight = {};  ///< [gates * hidden_size, width]
  BasicTensorView<Void> input_bias = {};     ///< [gates * hidden_size], optional
  BasicTensorView<Void> hidden_bias = {};    ///< [gates * hidden_size], optional
  BasicTensorView<Void> projection = {};     ///< [projection_size, hidden_size]
};

using RnnWeights = BasicRnnWeights<const void>;
using RnnWeightGradients = BasicRnnWeights<void>;

/// All that a forward pass may be given beside its input, weights and output.
struct RnnExtras {
  ConstTensorView initial_hidden = {};  ///< Zeros, if it is not given.
  ConstTensorView initial_cell = {};    ///< Of an LSTM alone.
  TensorView final_hidden = {};
  TensorView final_cell = {};
  std::span<const Index> lengths = {};      ///< Of each sequence: 0 to `steps`, in any order.
  std::span<const Index> batch_sizes = {};  ///< Of each step: positive, and never growing.
  float dropout = 0;                        ///< The share of values to zero between layers.
  std::uint64_t seed = 0;                   ///< With a value's place, it decides on dropping it.
  /// `workspace_bytes`, aligned to 4 bytes or better 64, to receive all that `backward` needs.
  std::span<std::byte> workspace = {};
};

/// The tensors of a backward pass. An incoming gradient that is not given counts as zeros, and only
/// the outgoing ones that are given are computed.
struct RnnGradients {
  std::span<const std::byte> workspace = {};  ///< As `forward` filled it. It stays intact.
  std::span<const RnnWeights> weights = {};
  std::span<const Index> lengths = {};  ///< Both as they were given to `forward`.
  std::span<const Index> batch_sizes = {};
  ConstTensorView output_gradient = {};
  ConstTensorView final_hidden_gradient = {};
  ConstTensorView final_cell_gradient = {};
  TensorView input_gradient = {};
  TensorView initial_hidden_gradient = {};
  TensorView initial_cell_gradient = {};
  std::span<const RnnWeightGradients> weight_gradients = {};  ///< None, or as many as `weights`.
  bool accumulate = false;  ///< Add to `weight_gradients`, rather than overwrite.
};

/// Immutable and cheap to copy: one Rnn serves many layers and many threads at once.
class TREADLE_API Rnn {
 public:
  explicit Rnn(const RnnSpec& spec);

  const RnnSpec& spec() const;
  /// Whether any of its products is in int8. With `quantize`, false means that all stay in float.
  bool is_quantized() const;

  std::size_t packed_bytes() const;
  PackedWeights pack(std::span<const RnnWeights> weights, const Context& context = {}) const;
  /// Packs into `packed_bytes()` of the host's memory, which must outlive the result.
  PackedWeights pack_into(std::span<std::byte> memory, std::span<const RnnWeights> weights,
                          const Context& context = {}) const;

  /// Enough for any call of that pass with up to these sizes and up to `workers` workers.
  std::size_t scratch_bytes(Index steps, Index batch, int workers, Pass pass = Pass::forward) const;

  /// For an input of that many rows, padding included. It is a constant plus a multiple of `rows`.
  std::size_t workspace_bytes(Index rows) const;

  void forward(const ConstTensorView& input, const PackedWeights& weights, const TensorView& output,
               const Context& context = {}, const RnnExtras& extras = {}) const;
  void forward(const ConstTensorView& input, std::span<const RnnWeights> weights,
               const TensorView& output, const Context& context = {},
               const RnnExtras& extras = {}) const;

  void backward(const RnnGradients& tensors, const Context& context = {}) const;

 private:
  friend struct Internals;
  struct Operator;
  std::shared_ptr<const Operator> operator_;
};

}  // namespace treadle
