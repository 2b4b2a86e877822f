// The work on blocks of queries.
#include "ops/attention/forward.hpp"
#include "ops/copy_block.hpp"
#include "ops/prefetch.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/packed_matrix.hpp"

namespace treadle {

AttentionCall::Unit AttentionCall::unit(Index number) const {
  const Index batch = number / query_blocks_ / n_.heads;
  const Index head = number / query_blocks_ % n_.heads;
  const Range queries =
      even_part(n_.queries, query_blocks_, number % query_blocks_, kernels_->lanes);
  const Range rows = skips_by_block_ ? queries : Range{0, n_.queries};
  const Index keys = spec_.causal ? smaller(n_.keys, queries.end) : n_.keys;
  return {.batch = batch,
          .head = head,
          .queries = queries,
          .query = query_.at(batch, head).from(queries.begin, 0),
          .key = key_.at(batch, head / heads_per_key_),
          .value = value_.at(batch, head / heads_per_key_),
          .mask = mask_.at(batch, head).from(queries.begin, 0),
          .output = output_.at(batch, head).from(queries.begin, 0),
          .visible = unmasked_keys(mask_.at(batch, head).from(rows.begin, 0), rows.size(), keys)};
}

void AttentionCall::run_blocks(Worker& worker) const {
  // A tile is several units if they are small, so that each can fetch the next and pass on its
  // mask, or if they can pass on their keys.
  constexpr Index units_sharing_keys = 12;
  const Index worthwhile =
      larger(ceil_div(4 * kib, larger(1, n_.keys * smaller(n_.queries, most_block_queries))),
             kept_blocks_ > 0 ? smaller(units_sharing_keys, query_blocks_ * heads_per_key_) : 1);
  const Index per_tile = larger(1, smaller(worthwhile, units_ / (Index{2} * worker.team_size())));
  const bool has_one_block = query_blocks_ == 1 && n_.keys <= key_block_;
  worker.phase(ceil_div(units_, per_tile), [&](Index tile) {
    const Index end = smaller(units_, (tile + 1) * per_tile);
    Staged staged;
    Unit next = unit(tile * per_tile);
    for (Index number = tile * per_tile; number < end; ++number) {
      const Unit current = next;
      next = number + 1 < units_ ? unit(number + 1) : Unit{};
      attend_in_blocks(current, next, staged, worker.own_scratch());
      const bool shares_keys =
          next.key.data == current.key.data && next.value.data == current.value.data;
      staged = {.mask = has_one_block && next.mask.data == current.mask.data,
                .keys = shares_keys ? current.visible : 0};
    }
  });
}

AttentionCall::KeyBlock AttentionCall::key_block(const Unit& unit, Index first, Index staged_keys,
                                                 std::byte* scratch) const {
  const Range keys{first, smaller(first + key_block_, unit.visible)};
  const Index slot = smaller(quotient(first, key_block_), kept_blocks_);
  scratch += slot * offsets_.block_bytes();
  return {keys, scratch + offsets_.key, scratch + offsets_.value,
          slot < kept_blocks_ && keys.end == smaller(first + key_block_, staged_keys)};
}

void AttentionCall::attend_in_blocks(const Unit& unit, const Unit& next, const Staged& staged,
                                     std::byte* scratch) const {
  const Index queries = unit.queries.size();
  const Index visible = unit.visible;
  if (visible == 0) {
    copy_block(*kernels_, queries, n_.value_size, {}, unit.output);
    write_log_sum_exp(unit, nullptr);
    return;
  }
  const auto query = PackedMatrix(*scoring_, n_.size, queries).placed_at(scratch + offsets_.query);
  query.pack(unit.query.transposed(), n_.size, queries);

  const LineBlock sums{queries, n_.value_size, f32_rows(scratch + offsets_.sums, sum_stride_)};
  const Matrix scores = f32_rows(scratch + offsets_.scores, score_stride_);
  const Matrix mask = staged_mask(unit.mask, scratch + offsets_.mask, score_stride_);
  alignas(cache_line_bytes) float maxima[most_block_queries];
  alignas(cache_line_bytes) float totals[most_block_queries];
  alignas(cache_line_bytes) float corrections[most_block_queries];
  for (Index first = 0; first < visible; first += key_block_) {
    const KeyBlock block = key_block(unit, first, staged.keys, scratch);
    const Range keys = block.keys;
    score(unit, block, query.panels(), scratch);
    if (mask && !staged.mask) {
      stage_mask(unit.mask.from(0, first), queries, keys.size(), mask);
    }
    kernels_->norms.weigh_scores({.keys = keys.size(),
                                  .queries = queries,
                                  .scores = scores,
                                  .mask = mask,
                                  .scale = scale_,
                                  .diagonal = diagonal(unit.queries, keys),
                                  .is_first = first == 0,
                                  .is_last = keys.end == visible,
                                  .maxima = maxima,
                                  .totals = totals,
                                  .corrections = corrections});
    if (drops()) {
      kernels_->attention.drop(
          {keys.size(), queries, scores, dropout(unit.batch, unit.head, unit.queries, keys)});
    }
    if (first > 0) kernels_->norms.scale_lines({sums, sums.values, corrections});
    add_values(unit, block, next, scratch);
  }
  if (log_sum_exp_.first) {
    kernels_->attention.log_sum_exp({queries, maxima, totals});
    write_log_sum_exp(unit, maxima);
  }
  for (Index i = 0; drops() && i < queries; ++i) totals[i] *= dropout_scale_;
  const bool is_direct = unit.output.has_f32_rows();
  kernels_->norms.scale_lines({sums, is_direct ? unit.output : sums.values, totals});
  if (!is_direct) copy_block(*kernels_, queries, n_.value_size, sums.values, unit.output);
}

/// scores[key, query] = key * query^T, for whole vectors of queries.
void AttentionCall::score(const Unit& unit, const KeyBlock& block, const Panels& query,
                          std::byte* scratch) const {
  const ContractionKernel& kernel = *scoring_;
  const Range keys = block.keys;
  const Index rows = keys.size();
  const Index columns = round_up(unit.queries.size(), kernels_->lanes);
  const Matrix key = unit.key.from(keys.begin, 0);
  const AStage stage(kernel);
  const bool reuses_copy = block.is_staged && !stage.reads_in_place(key, n_.size);
  const Matrix value = block.is_staged ? Matrix{} : unit.value.from(keys.begin, 0);
  Prefetcher prefetcher = make_prefetcher(kernel.prefetch_slots(rows, columns, n_.size),
                                          {range_of(value, rows, n_.value_size)});
  kernel.contract({.rows = rows,
                   .columns = columns,
                   .depth = n_.size,
                   .a = reuses_copy ? stage.converted(n_.size, block.key)
                                    : stage.read(key, rows, n_.size, block.key),
                   .b = query,
                   .sums = reinterpret_cast<float*>(scratch + offsets_.scores),
                   .sums_stride = score_stride_,
                   .prefetcher = &prefetcher});
}

/// Null stands for zeros.
void AttentionCall::write_log_sum_exp(const Unit& unit, const float* values) const {
  const Matrix target = log_sum_exp_.at(unit.batch, unit.head).from(unit.queries.begin, 0);
  copy_block(*kernels_, 1, unit.queries.size(), f32_rows(values, 0), target.transposed());
}

/// sums[query, :] += scores^T * value
void AttentionCall::add_values(const Unit& unit, const KeyBlock& block, const Unit& next,
                               std::byte* scratch) const {
  const ContractionKernel& kernel = *weighing_;
  const Index queries = unit.queries.size();
  const Range keys = block.keys;
  const Index depth = keys.size();
  const Matrix scores = f32_rows(scratch + offsets_.scores, score_stride_);
  const Panels weights = AStage(kernel).read_columns(scores.transposed(), queries, depth,
                                                     scratch + offsets_.rounded_scores);
  const Matrix value = unit.value.from(keys.begin, 0);
  Panels values = b_in_place(kernel, value);
  if (!reads_values_in_place_) {
    const auto packed = PackedMatrix(kernel, depth, n_.value_size).placed_at(block.value);
    if (!block.is_staged) packed.pack(value, depth, n_.value_size);
    values = packed.panels();
  }

  const Index slots = kernel.prefetch_slots(queries, n_.value_size, depth);
  const Index left = smaller(unit.visible - keys.end, key_block_);
  Prefetcher prefetcher =
      left > 0
          ? make_prefetcher(
                slots, {range_of(unit.key.from(keys.end, 0), block.is_staged ? 0 : left, n_.size)})
          : make_prefetcher(slots, {range_of(unit.output, queries, n_.value_size),
                                    range_of(next.query, next.queries.size(), n_.size),
                                    range_of(next.key, smaller(n_.keys, key_block_), n_.size)});
  kernel.contract({.rows = queries,
                   .columns = n_.value_size,
                   .depth = depth,
                   .a = weights,
                   .b = values,
                   .sums = reinterpret_cast<float*>(scratch + offsets_.sums),
                   .sums_stride = sum_stride_,
                   .accumulate = keys.begin > 0,
                   .prefetcher = &prefetcher});
}

}  // namespace treadle
