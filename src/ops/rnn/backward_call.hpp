#pragma once

#include "ops/buffers.hpp"
#include "ops/rnn/operator.hpp"
#include "ops/rnn/workspace.hpp"

namespace treadle {

struct RnnBackwardScratch {
  RnnBackwardScratch(const RnnModel& model, Index steps, Index batch_size, Index rows, int workers);

  bool packs;
  // The transposed weights, as the steps multiply by them.
  PackedLayer hidden_layer;
  PackedLayer projection;
  Index tables;
  // The gradients of...
  Buffers hidden;
  Buffers carry;
  Buffers unprojected;
  Buffers projected;
  Buffers input_sums;
  Buffers hidden_sums;
  Buffers input;  ///< The first direction's ends up as the output gradient of the layer below.
  Index packed;
  TeamNeeds needs;
};

/// One backward pass, checked and planned.
struct RnnBackwardCall {
  void run(Worker& worker) const;

  const RnnModel& model;
  const RnnGradients& tensors;
  const Workspace& workspace;
  RnnBackwardScratch scratch;
  Sequences output_gradient;
  Sequences input_gradient;
};

}  // namespace treadle
