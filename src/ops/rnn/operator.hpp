// What an Rnn knows, all of it from the spec and the ISA.
#pragma once

#include <cstdint>

#include "base/checks.hpp"
#include "ops/packed_memory.hpp"
#include "ops/product/packed_layer.hpp"
#include "ops/rnn/schedule.hpp"
#include "treadle/rnn.hpp"

namespace treadle {

/// The products of one direction of one layer, lacking their rows, A and output.
struct CellProducts {
  Product input;
  Product hidden;
  Product projection;
};

/// The spec, and the sizes that follow from it. An "entry" is one direction of one layer.
struct RnnModel {
  explicit RnnModel(const RnnSpec& checked_spec);

  bool projects() const { return spec.projection_size > 0; }
  Index entries() const { return spec.layers * directions; }
  Index input_size(Index layer) const { return layer == 0 ? spec.input_size : directions * width; }
  Index widest_input() const { return larger(spec.input_size, input_size(spec.layers - 1)); }
  const PackedLayer& input_layer(Index layer) const {
    return layer == 0 ? first_input : later_input;
  }

  /// For the products that are in int8, and for packing them. It asks for no scratch if none is.
  TeamNeeds integer_needs_bound(Index rows, int workers) const;

  /// In packed weights, an entry is its hidden layer, its projection and then its input layer.
  Index recurrent_bytes() const { return hidden_layer.bytes() + projection.bytes(); }
  Index entry_offset(Index entry) const;

  /// Checks every entry's shapes, and that none overlaps what the call writes.
  void check_weights(std::span<const RnnWeights> weights, std::span<const Argument> written) const;
  void check_gradients(std::span<const RnnWeightGradients> gradients,
                       std::span<const RnnWeights> weights, std::span<const Argument> others) const;

  /// Checks the optional states of a call, or their gradients.
  void check_states(const Argument& hidden_state, const Argument& cell_state,
                    const Batch& batch) const;

  /// About how many cycles of a forward pass workers can share.
  double cycles(Index steps, Index rows) const;

  CellProducts plain_products(Index layer, const RnnWeights& weights) const;
  /// Packs the hidden layer and the projection into `recurrent_bytes`.
  void pack_recurrent(Worker& worker, std::byte* data, const RnnWeights& weights) const;
  void use_packed_recurrent(std::byte* data, CellProducts& products) const;

  RnnSpec spec;
  const KernelTable& kernels;
  Index directions;
  Index gates;
  Index hidden;
  Index width;  ///< Of the hidden state that is fed back: after the projection.
  Index sums;   ///< gates * hidden
  Index saved;  ///< The values that a cell saves for each row.
  PackedLayer first_input;
  PackedLayer later_input;
  PackedLayer hidden_layer;
  PackedLayer projection;
  std::uint64_t fingerprint;  ///< Of the sizes, which a workspace must match.
};

struct Rnn::Operator : RnnModel {
  explicit Operator(const RnnSpec& checked_spec);

  PackedFrame frame;
};

TeamNeeds forward_needs_bound(const RnnModel& model, Index steps, Index batch_size, int workers);
TeamNeeds backward_needs_bound(const RnnModel& model, Index steps, Index batch_size, int workers);

}  // namespace treadle
