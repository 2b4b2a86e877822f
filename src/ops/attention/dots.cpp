// The work on a few queries. Keys are cut at fixed places, so no sum depends on the workers.
#include <cmath>
#include <limits>

#include "ops/attention/forward.hpp"
#include "ops/copy_block.hpp"
#include "ops/prefetch.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/packed_matrix.hpp"

namespace treadle {

/// In the order of the keys' memory.
AttentionCall::Chunk AttentionCall::chunk(Index number) const {
  const bool has_heads_inside = key_.head_stride < key_.first.row_stride;
  const Index first = (has_heads_inside ? number / n_.key_heads : number) % chunks_ * key_block_;
  return {number / chunks_ / n_.key_heads,
          (has_heads_inside ? number : number / chunks_) % n_.key_heads,
          {first, smaller(first + key_block_, n_.keys)}};
}

AttentionCall::Partial AttentionCall::partial(const Chunk& chunk, std::byte* memory) const {
  const Index head = chunk.batch * n_.key_heads + chunk.key_head;
  const Index number = chunks_ == 1 ? 0 : head * chunks_ + chunk.keys.begin / key_block_;
  const Index rows = heads_per_key_ * n_.queries;
  const Matrix sums = f32_rows(memory + number * partial_bytes_, sum_stride_);
  float* maxima = sums.from(rows, 0).floats();
  return {maxima, maxima + rows, sums};
}

void AttentionCall::run_dots(Worker& worker) const {
  worker.phase(units_, [&](Index number) {
    const Chunk current = chunk(number);
    std::byte* own = worker.own_scratch();
    const Partial result =
        partial(current, chunks_ == 1 ? own + offsets_.sums : worker.shared_scratch());
    attend_by_dots(current, number + 1 < units_ ? chunk(number + 1) : Chunk{}, result, own);
    if (chunks_ == 1) write_heads(current.batch, current.key_head, result.sums);
  });
  worker.phase(chunks_ == 1 ? 0 : units_ / chunks_,
               [&](Index head) { join_chunks(head / n_.key_heads, head % n_.key_heads, worker); });
}

void AttentionCall::attend_by_dots(const Chunk& chunk, const Chunk& next, const Partial& result,
                                   std::byte* scratch) const {
  const Index rows = heads_per_key_ * n_.queries;
  const Index first_head = chunk.key_head * heads_per_key_;
  const auto mask_of = [&](Index head) {
    return mask_.at(chunk.batch, first_head + head).from(0, chunk.keys.begin);
  };
  Index keys = 0;
  for (Index head = 0; head < (mask_.head_stride == 0 ? 1 : heads_per_key_); ++head) {
    keys = larger(keys, unmasked_keys(mask_of(head), n_.queries, chunk.keys.size()));
  }
  if (keys == 0) {
    copy_block(*kernels_, rows, n_.value_size, {}, result.sums);
    for (Index row = 0; row < rows; ++row) result.totals[row] = 0;
    return;
  }

  const Matrix query = f32_rows(scratch + offsets_.query, n_.size);
  const Matrix scores = f32_rows(scratch + offsets_.scores, score_stride_);
  for (Index head = 0; head < heads_per_key_; ++head) {
    copy_block(*kernels_, n_.queries, n_.size, query_.at(chunk.batch, first_head + head),
               query.from(head * n_.queries, 0));
    if (!mask_.first) continue;
    copy_block(*kernels_, n_.queries, keys, mask_of(head), scores.from(head * n_.queries, 0));
  }
  for (Index i = 0; i < rows * n_.size; ++i) query.floats()[i] *= scale_;

  const auto part_of = [](const Heads& heads, const Chunk& part) {
    return heads.at(part.batch, part.key_head).from(part.keys.begin, 0);
  };
  Prefetcher of_values = make_prefetcher(scoring_->prefetch_slots(rows, keys, n_.size),
                                         {range_of(part_of(value_, chunk), keys, n_.value_size)});
  scoring_->contract({.rows = rows,
                      .columns = keys,
                      .depth = n_.size,
                      .a = AStage(*scoring_).in_place(query),
                      .b = b_in_place(*scoring_, part_of(key_, chunk).transposed()),
                      .sums = scores.floats(),
                      .sums_stride = score_stride_,
                      .accumulate = static_cast<bool>(mask_.first),
                      .prefetcher = &of_values});
  kernels_->norms.softmax({.rows = rows,
                           .length = keys,
                           .input = scores,
                           .output = scores,
                           .logarithm = false,
                           .zeroes_masked_rows = true,
                           .may_flush = true,
                           .maxima = result.maxima,
                           .totals = result.totals});
  Prefetcher of_keys = make_prefetcher(weighing_->prefetch_slots(rows, n_.value_size, keys),
                                       {range_of(part_of(key_, next), next.keys.size(), n_.size)});
  weighing_->contract({.rows = rows,
                       .columns = n_.value_size,
                       .depth = keys,
                       .a = AStage(*weighing_).in_place(scores),
                       .b = b_in_place(*weighing_, part_of(value_, chunk)),
                       .sums = result.sums.floats(),
                       .sums_stride = sum_stride_,
                       .prefetcher = &of_keys});
}

/// Each chunk counts by its share of the whole softmax.
void AttentionCall::join_chunks(Index batch, Index key_head, Worker& worker) const {
  const Index rows = heads_per_key_ * n_.queries;
  const Matrix sums = f32_rows(worker.own_scratch() + offsets_.sums, sum_stride_);
  copy_block(*kernels_, rows, n_.value_size, {}, sums);
  for (Index row = 0; row < rows; ++row) {
    const auto for_each_seen = [&](const auto& body) {
      for (Index first = 0; first < n_.keys; first += key_block_) {
        const Partial part = partial({batch, key_head, {first, first}}, worker.shared_scratch());
        if (part.totals[row] != 0) body(part.maxima[row], part.totals[row], part.sums.from(row, 0));
      }
    };
    float highest = -std::numeric_limits<float>::infinity();
    for_each_seen([&](float maximum, float, const Matrix&) { highest = fmaxf(highest, maximum); });
    double whole = 0;
    for_each_seen([&](float maximum, float& total, const Matrix&) {
      total *= std::exp(maximum - highest);
      whole += total;
    });
    float* sum = sums.from(row, 0).floats();
    for_each_seen([&](float, float total, const Matrix& values) {
      const auto share = static_cast<float>(total / whole);
      for (Index i = 0; i < n_.value_size; ++i) sum[i] += share * values.floats()[i];
    });
  }
  write_heads(batch, key_head, sums);
}

void AttentionCall::write_heads(Index batch, Index key_head, const Matrix& sums) const {
  for (Index head = 0; head < heads_per_key_; ++head) {
    copy_block(*kernels_, n_.queries, n_.value_size, sums.from(head * n_.queries, 0),
               output_.at(batch, key_head * heads_per_key_ + head));
  }
}

}  // namespace treadle
