// Attention, backward. A block of queries meets a block of keys in five products, on [key, query]:
//
//   scores    = key * query^T                  from which the weights are computed again
//   gradients = value * output_gradient^T      which become those of the scores
//   value_gradient += weights * output_gradient
//   key_gradient   += gradients * query
//   query_gradient += gradients^T * key
//
// A task owns the sums that it adds to, so it is best a whole key head. Heads that would leave
// workers idle are split: some tasks take a few keys' gradients, others a few queries', and both
// compute the first two products. Each sum has the same terms in the same order either way.
#pragma once

#include "ops/attention/pass.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// One call, planned. It runs on any team that meets its needs.
class AttentionBackwardCall : AttentionPass {
 public:
  /// `seed` stands in for that of the `tensors`. It points to 64 bits, which each run reads.
  AttentionBackwardCall(const AttentionSpec& spec, const AttentionGradients& tensors, int workers,
                        const void* seed = nullptr);

  /// For any call of up to these sizes.
  static TeamNeeds needs_bound(Math math, const AttentionSizes& n, int workers);

  const TeamNeeds& needs() const { return needs_; }
  const char* kernel() const { return kernel_->name; }
  void run(Worker& worker) const;

 private:
  class Sweep;

  static constexpr Index longest_block = 128;

  /// Some of the work on one key head. A row is a block of the queries of a head that shares it.
  struct Task {
    Index batch = 0;
    Index key_head = 0;
    Range rows = {};
    Range key_blocks = {};
    bool for_queries = false;  ///< It writes their gradient, and the mask's.
    bool for_keys = false;     ///< It writes their gradient, and the values'.
  };

  struct Queries {
    Matrix of(const Heads& tensor) const {
      return tensor.first ? tensor.at(batch, head).from(range.begin, 0) : Matrix{};
    }

    Index batch = 0;
    Index head = 0;
    Range range = {};
  };

  /// Where buffers begin in a worker's scratch.
  struct Buffers {
    Buffers() = default;
    Buffers(const ContractionKernel& kernel, const AttentionSizes& n, Index width, Index key_block,
            Index key_blocks);

    Index query_columns;
    Index query_rows;
    Index gradient_columns;
    Index gradient_rows;
    Index query_sums;
    Index scores;
    Index gradients;
    Index mask;
    Index mask_gradients;
    Index rounded;
    Index staged_counts;
    /// Each block of keys has a slot with the next five.
    Index slots;
    Index key_rows;
    Index value_rows;
    Index key_panels;
    Index key_sums;
    Index value_sums;
    Index slot_bytes;
    Index bytes;
  };

  static Index statistics_bytes(const AttentionSizes& n);
  void plan(int workers);

  Task whole_task(Index number) const;
  Task split_task(Index number) const;
  Queries queries_of(const Task& task, Index row) const;
  Range keys_of(Index block) const {
    return {block * key_block_, smaller((block + 1) * key_block_, n_.keys)};
  }

  const ContractionKernel* kernel_;
  Heads output_;
  Heads output_gradient_;
  Heads log_sum_exp_;
  Heads query_gradient_;
  Heads key_gradient_;
  Heads value_gradient_;
  Heads mask_gradient_;
  bool for_queries_ = false;
  bool for_keys_ = false;
  Index query_blocks_ = 0;
  Index key_block_ = 0;
  Index key_blocks_ = 0;
  Index score_stride_ = 0;
  Index whole_heads_ = 0;
  Index split_heads_ = 0;
  Index key_parts_ = 0;  ///< The tasks of each kind in a split head.
  Index query_parts_ = 0;
  Buffers buffers_ = {};
  TeamNeeds needs_;
};

}  // namespace treadle
