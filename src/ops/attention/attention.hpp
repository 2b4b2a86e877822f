// Attention, forward. A unit of work is a block of one head's queries, which meets the keys a block
// at a time and keeps a running softmax, so the whole matrix of scores never exists.
//
// Scores are computed transposed, as key * query^T. Thus only the queries are transposed, keys and
// values are read where they lie, and each query keeps to one lane, with no sums across lanes.
#pragma once

#include "base/checks.hpp"
#include "kernels/kernels.hpp"
#include "ops/attention/spec.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// One call, planned. It is one phase of any team that meets its needs.
class AttentionCall {
 public:
  AttentionCall(const AttentionSpec& spec, const ConstTensorView& query, const ConstTensorView& key,
                const ConstTensorView& value, const ConstTensorView& mask, const TensorView& output,
                int workers);

  const TeamNeeds& needs() const { return needs_; }
  const char* kernel() const { return scoring_->name; }
  void run(Worker& worker) const;

 private:
  /// Of queries: one panel of the widest ISA.
  static constexpr Index widest_block = 64;

  /// A matrix for each batch entry and head.
  struct Heads {
    Heads() = default;
    /// It lacks leading axes, or has size 1 along them, where it is broadcast.
    explicit Heads(const Argument& tensor);
    Matrix at(Index batch, Index head) const;

    Matrix first;
    Index batch_stride = 0;
    Index head_stride = 0;
  };

  /// Each matrix but the keys and values begins at the first of `queries`.
  struct Unit {
    Range queries;
    Matrix query;
    Matrix key;
    Matrix value;
    Matrix mask;
    Matrix output;
  };

  /// Where buffers begin in a worker's scratch.
  struct Offsets {
    Index query;
    Index key;
    Index value;
    Index mask;
    Index scores;
    Index rounded_scores;
    Index sums;
  };

  void plan_blocks();
  void plan_dots();
  Unit unit(Index number) const;
  Index visible_keys(const Unit& unit) const;

  void attend_in_blocks(const Unit& unit, const Unit& next, bool has_mask_staged,
                        std::byte* scratch) const;
  void score(const Unit& unit, Range keys, const Panels& query, std::byte* scratch) const;
  Matrix stage_mask(const Unit& unit, Range keys, bool is_staged, std::byte* scratch) const;
  void add_values(const Unit& unit, Range keys, const Unit& next, std::byte* scratch) const;
  void attend_by_dots(const Unit& unit, std::byte* scratch) const;

  const AttentionSpec* spec_;
  const KernelTable* kernels_;
  const ContractionKernel* scoring_ = nullptr;
  const ContractionKernel* weighing_ = nullptr;
  Heads query_;
  Heads key_;
  Heads value_;
  Heads mask_;
  Heads output_;
  Index heads_ = 0;
  Index heads_per_key_ = 1;
  Index queries_ = 0;
  Index keys_ = 0;
  Index size_ = 0;
  Index value_size_ = 0;
  bool uses_dots_ = false;
  bool reads_values_in_place_ = false;
  Index query_blocks_ = 1;
  Index key_block_ = 0;
  Index units_ = 0;
  Index score_stride_ = 0;
  Index sum_stride_ = 0;
  Offsets offsets_ = {};
  TeamNeeds needs_;
};

}  // namespace treadle
