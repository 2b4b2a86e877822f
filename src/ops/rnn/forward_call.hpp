#pragma once

#include "ops/buffers.hpp"
#include "ops/rnn/operator.hpp"
#include "ops/rnn/workspace.hpp"

namespace treadle {

struct RnnForwardScratch {
  RnnForwardScratch(const RnnModel& model, Index batch_size, Index rows, bool packs, int workers);

  Index chunk_rows;
  Index tables;
  Buffers hidden;  ///< Twice the rows: a step reads one half while it writes the other.
  Buffers cell;
  Buffers unprojected;
  Buffers hidden_sums;
  Buffers input;
  Buffers input_sums;
  Buffers between_layers;
  Index packed;
  TeamNeeds needs;
};

/// The checks and the plan of one forward pass. The weights and the extras must outlive it.
struct RnnForwardCall {
  RnnForwardCall(const RnnModel& layers, const Argument& from, std::byte* packed,
                 std::span<const RnnWeights> plain, const Argument& to, const RnnExtras& options,
                 int workers);

  /// A late worker reads `tables` between phases, so nothing else in the fork may use those
  /// `Schedule::table_bytes`.
  void run(Worker& worker, std::byte* tables) const;

  const RnnModel& model;
  std::byte* packed_weights;
  std::span<const RnnWeights> plain_weights;
  const RnnExtras& extras;
  Batch batch;
  bool packs;
  Sequences input;
  Sequences output;
  Workspace workspace;
  RnnForwardScratch scratch;
};

}  // namespace treadle
