// What attention's two passes have in common: the checked inputs, the mask and the dropout.
#pragma once

#include "kernels/attention_steps.hpp"
#include "kernels/kernels.hpp"
#include "ops/attention/heads.hpp"
#include "treadle/attention.hpp"

namespace treadle {

struct AttentionSizes {
  AttentionSizes() = default;
  /// Throws unless the shapes belong together.
  AttentionSizes(const Dims& query, const Dims& key, const Dims& value);

  Index batch = 0;
  Index heads = 0;
  Index key_heads = 0;
  Index queries = 0;
  Index keys = 0;
  Index size = 0;
  Index value_size = 0;
};

void check_spec(const AttentionSpec& spec);

class AttentionPass {
 protected:
  /// `seed` points to 64 bits, which are read in each run. Only dropout needs it.
  AttentionPass(const AttentionSpec& spec, const ConstTensorView& query, const ConstTensorView& key,
                const ConstTensorView& value, const ConstTensorView& mask, const void* seed);

  Dims output_shape() const { return {n_.batch, n_.heads, n_.queries, n_.value_size}; }
  /// Checks it, and gives it a column of queries for each head.
  Heads log_sum_exp_of(const ConstTensorView& tensor) const;

  /// How many of these keys it takes to include all that the mask shows to any of its rows.
  static Index unmasked_keys(const Matrix& mask, Index rows, Index keys);
  /// Where `stage_mask` leaves a block, as [key, query]. If all queries have the same mask, that is
  /// one column.
  static Matrix staged_mask(const Matrix& mask, std::byte* memory, Index stride);
  void stage_mask(const Matrix& mask, Index queries, Index keys, const Matrix& staged) const;
  /// That of a `ScoreBlock`.
  Index diagonal(Range queries, Range keys) const {
    return spec_.causal ? queries.begin - keys.begin : keys.size();
  }

  bool drops() const { return spec_.dropout > 0; }
  WeightDropout dropout(Index batch, Index head, Range queries, Range keys) const;

  AttentionSpec spec_;
  const KernelTable* kernels_;
  AttentionSizes n_;
  Index heads_per_key_ = 1;
  float scale_ = 1;
  float dropout_scale_ = 1;
  Heads query_;
  Heads key_;
  Heads value_;
  Heads mask_;

 private:
  const void* seed_;
};

}  // namespace treadle
