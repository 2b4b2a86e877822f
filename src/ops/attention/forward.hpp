// Attention, forward. A unit of work is a block of one head's queries, which meets the keys a block
// at a time and keeps a running softmax, so the whole matrix of scores never exists.
//
// Scores are computed transposed, as key * query^T. Thus only the queries are transposed, keys and
// values are read where they lie, and each query keeps to one lane, with no sums across lanes.
//
// A few queries, as in a step of decoding, would leave most lanes empty. Their unit is a chunk of
// one head's keys, which meets all the queries that share that head in dot products.
#pragma once

#include "ops/attention/pass.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// One call, planned. It runs on any team that meets its needs.
class AttentionCall : AttentionPass {
 public:
  /// `seed` points to 64 bits, which each run reads. Only dropout needs it.
  AttentionCall(const AttentionSpec& spec, const ConstTensorView& query, const ConstTensorView& key,
                const ConstTensorView& value, const ConstTensorView& mask, const TensorView& output,
                int workers, const TensorView& log_sum_exp = {}, const void* seed = nullptr);

  /// For any call of up to these sizes.
  static TeamNeeds needs_bound(Math math, const AttentionSizes& n, int workers);

  const TeamNeeds& needs() const { return needs_; }
  const char* kernel() const { return scoring_->name; }
  void run(Worker& worker) const { uses_dots_ ? run_dots(worker) : run_blocks(worker); }

 private:
  /// Of keys: their scores about fill L1.
  static constexpr Index longest_block = 128;
  /// Of keys and values in a narrow kernel's layouts, which stay in L2 for the next unit.
  static constexpr Index most_kept_bytes = 448 * kib;

  /// Each matrix but the keys and values begins at the first of `queries`.
  struct Unit {
    Index batch = 0;
    Index head = 0;
    Range queries;
    Matrix query;
    Matrix key;
    Matrix value;
    Matrix mask;
    Matrix output;
    Index visible = 0;  ///< All later keys are hidden from it.
  };

  /// What the unit before has left in the scratch.
  struct Staged {
    bool mask = false;
    Index keys = 0;  ///< So many, with their values, as far as blocks are kept.
  };

  /// Some keys, and the scratch for them and their values.
  struct KeyBlock {
    Range keys;
    std::byte* key;
    std::byte* value;
    bool is_staged;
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
    Index query = 0;
    Index mask = 0;
    Index scores = 0;
    Index rounded_scores = 0;
    Index sums = 0;
    Index key = 0;  ///< These two come last, and are repeated for each kept block.
    Index value = 0;
    Index end = 0;

    Index block_bytes() const { return end - key; }
  };

  static Index partial_bytes(Index rows, Index sum_stride);
  static Offsets lay_out_dots(Index rows, Index size, Index sum_stride);
  static Offsets lay_out_blocks(const ContractionKernel& scoring, const ContractionKernel& weighing,
                                const AttentionSizes& n, Index width, Index key_block);
  void plan_blocks();
  void plan_dots();
  Unit unit(Index number) const;

  void run_blocks(Worker& worker) const;
  void attend_in_blocks(const Unit& unit, const Unit& next, const Staged& staged,
                        std::byte* scratch) const;
  KeyBlock key_block(const Unit& unit, Index first, Index staged_keys, std::byte* scratch) const;
  void score(const Unit& unit, const KeyBlock& block, const Panels& query,
             std::byte* scratch) const;
  void add_values(const Unit& unit, const KeyBlock& block, const Unit& next,
                  std::byte* scratch) const;
  void write_log_sum_exp(const Unit& unit, const float* values) const;

  void run_dots(Worker& worker) const;
  Chunk chunk(Index number) const;
  Partial partial(const Chunk& chunk, std::byte* memory) const;
  void attend_by_dots(const Chunk& chunk, const Chunk& next, const Partial& result,
                      std::byte* scratch) const;
  void join_chunks(Index batch, Index key_head, Worker& worker) const;
  void write_heads(Index batch, Index key_head, const Matrix& sums) const;

  const ContractionKernel* scoring_ = nullptr;
  const ContractionKernel* weighing_ = nullptr;
  Heads output_;
  Heads log_sum_exp_;
  bool uses_dots_ = false;
  bool reads_values_in_place_ = false;
  bool skips_by_block_ = false;  ///< Each block of queries stops at its own last key.
  Index query_blocks_ = 1;
  Index chunks_ = 1;
  Index partial_bytes_ = 0;
  Index key_block_ = 0;
  Index kept_blocks_ = 0;
  Index units_ = 0;
  Index score_stride_ = 0;
  Index sum_stride_ = 0;
  Offsets offsets_ = {};
  TeamNeeds needs_;
};

}  // namespace treadle
