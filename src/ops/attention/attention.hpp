// Attention, forward. A unit of work is a block of one head's queries, which meets the keys a block
// at a time and keeps a running softmax, so the whole matrix of scores never exists.
//
// Scores are computed transposed, as key * query^T. Thus only the queries are transposed, keys and
// values are read where they lie, and each query keeps to one lane, with no sums across lanes.
//
// A few queries, as in a step of decoding, would leave most lanes empty. Their unit is a chunk of
// one head's keys, which meets all the queries that share that head in dot products.
#pragma once

#include "kernels/kernels.hpp"
#include "ops/attention/heads.hpp"
#include "ops/attention/spec.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// One call, planned. It runs on any team that meets its needs.
class AttentionCall {
 public:
  AttentionCall(const AttentionSpec& spec, const ConstTensorView& query, const ConstTensorView& key,
                const ConstTensorView& value, const ConstTensorView& mask, const TensorView& output,
                int workers);

  const TeamNeeds& needs() const { return needs_; }
  const char* kernel() const { return scoring_->name; }
  void run(Worker& worker) const { uses_dots_ ? run_dots(worker) : run_blocks(worker); }

 private:
  /// Of queries: one panel of the widest ISA.
  static constexpr Index widest_block = 64;
  /// Of keys: their scores about fill L1.
  static constexpr Index longest_block = 128;

  /// Each matrix but the keys and values begins at the first of `queries`.
  struct Unit {
    Range queries;
    Matrix query;
    Matrix key;
    Matrix value;
    Matrix mask;
    Matrix output;
    Index visible = 0;  ///< All later keys are hidden from it.
  };

  /// The queries that share a key head, and some of its keys.
  struct Chunk {
    Index batch;
    Index key_head;
    Range keys;
  };

  /// A chunk's softmax for each of its rows, and the values weighed by that.
  struct Partial {
    float* maxima;
    float* totals;
    Matrix sums;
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
  /// How many of these keys it takes to include all that the mask shows to any of its rows.
  static Index unmasked_keys(const Matrix& mask, Index rows, Index keys);

  void run_blocks(Worker& worker) const;
  void attend_in_blocks(const Unit& unit, const Unit& next, bool has_mask_staged,
                        std::byte* scratch) const;
  void score(const Unit& unit, Range keys, const Panels& query, std::byte* scratch) const;
  Matrix stage_mask(const Unit& unit, Range keys, bool is_staged, std::byte* scratch) const;
  void add_values(const Unit& unit, Range keys, const Unit& next, std::byte* scratch) const;

  void run_dots(Worker& worker) const;
  Chunk chunk(Index number) const;
  Partial partial(const Chunk& chunk, std::byte* memory) const;
  void attend_by_dots(const Chunk& chunk, const Chunk& next, const Partial& result,
                      std::byte* scratch) const;
  void join_chunks(Index batch, Index key_head, Worker& worker) const;
  void write_heads(Index batch, Index key_head, const Matrix& sums) const;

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
  bool skips_by_block_ = false;  ///< Each block of queries stops at its own last key.
  Index query_blocks_ = 1;
  Index chunks_ = 1;
  Index partial_bytes_ = 0;
  Index key_block_ = 0;
  Index units_ = 0;
  Index score_stride_ = 0;
  Index sum_stride_ = 0;
  Offsets offsets_ = {};
  TeamNeeds needs_;
};

}  // namespace treadle
