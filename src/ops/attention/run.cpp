// The work on blocks of queries.
#include "ops/attention/attention.hpp"
#include "ops/copy_block.hpp"
#include "ops/prefetch.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/packed_matrix.hpp"

namespace treadle {

AttentionCall::Unit AttentionCall::unit(Index number) const {
  const Index batch = number / query_blocks_ / heads_;
  const Index head = number / query_blocks_ % heads_;
  const Range queries = even_part(queries_, query_blocks_, number % query_blocks_, kernels_->lanes);
  const Range rows = skips_by_block_ ? queries : Range{0, queries_};
  const Index keys = spec_->causal ? smaller(keys_, queries.end) : keys_;
  return {.queries = queries,
          .query = query_.at(batch, head).from(queries.begin, 0),
          .key = key_.at(batch, head / heads_per_key_),
          .value = value_.at(batch, head / heads_per_key_),
          .mask = mask_.at(batch, head).from(queries.begin, 0),
          .output = output_.at(batch, head).from(queries.begin, 0),
          .visible = unmasked_keys(mask_.at(batch, head).from(rows.begin, 0), rows.size(), keys)};
}

Index AttentionCall::unmasked_keys(const Matrix& mask, Index rows, Index keys) {
  if (!mask) return keys;
  const auto last_shown = [&]<class Word>(Word hidden) {
    Index end = 0;
    for (Index row = mask.row_stride == 0 ? 1 : rows; row-- > 0 && end < keys;) {
      const auto* words = reinterpret_cast<const Word*>(mask.at(row, 0));
      Index count = keys;
      // Without a branch for each, the compiler compares a vector of them at once.
      for (constexpr Index run = 32; mask.column_stride == 1 && count - run >= end; count -= run) {
        Word differences = 0;
        for (Index i = count - run; i < count; ++i) differences |= words[i] ^ hidden;
        if (differences != 0) break;
      }
      while (count > end && words[(count - 1) * mask.column_stride] == hidden) --count;
      end = count;
    }
    return end;
  };
  // The bits of minus infinity.
  if (mask.type == DataType::f32) return last_shown(std::uint32_t{0xff800000});
  return last_shown(static_cast<std::uint16_t>(mask.type == DataType::bf16 ? 0xff80 : 0xfc00));
}

void AttentionCall::run_blocks(Worker& worker) const {
  // A tile is several units if they are small, so that each can fetch the next and pass on its
  // mask.
  const Index worthwhile = ceil_div(4 * kib, larger(1, keys_ * smaller(queries_, widest_block)));
  const Index per_tile = larger(1, smaller(worthwhile, units_ / (Index{2} * worker.team_size())));
  const bool has_one_block = query_blocks_ == 1 && keys_ <= key_block_;
  worker.phase(ceil_div(units_, per_tile), [&](Index tile) {
    const Index end = smaller(units_, (tile + 1) * per_tile);
    const std::byte* staged_mask = nullptr;
    Unit next = unit(tile * per_tile);
    for (Index number = tile * per_tile; number < end; ++number) {
      const Unit current = next;
      next = number + 1 < units_ ? unit(number + 1) : Unit{};
      attend_in_blocks(current, next, has_one_block && current.mask.data == staged_mask,
                       worker.own_scratch());
      staged_mask = current.mask.data;
    }
  });
}

void AttentionCall::attend_in_blocks(const Unit& unit, const Unit& next, bool has_mask_staged,
                                     std::byte* scratch) const {
  const Index queries = unit.queries.size();
  const Index visible = unit.visible;
  if (visible == 0) {
    copy_block(*kernels_, queries, value_size_, {}, unit.output);
    return;
  }
  const auto query = PackedMatrix(*scoring_, size_, queries).placed_at(scratch + offsets_.query);
  query.pack(unit.query.transposed(), size_, queries);

  const LineBlock sums{queries, value_size_, f32_rows(scratch + offsets_.sums, sum_stride_)};
  alignas(cache_line_bytes) float maxima[widest_block];
  alignas(cache_line_bytes) float totals[widest_block];
  alignas(cache_line_bytes) float corrections[widest_block];
  for (Index first = 0; first < visible; first += key_block_) {
    const Range keys{first, smaller(first + key_block_, visible)};
    score(unit, keys, query.panels(), scratch);
    kernels_->norms.weigh_scores(
        {.keys = keys.size(),
         .queries = queries,
         .scores = f32_rows(scratch + offsets_.scores, score_stride_),
         .mask = stage_mask(unit, keys, has_mask_staged, scratch),
         .scale = spec_->scale,
         .diagonal = spec_->causal ? unit.queries.begin - first : keys.size(),
         .is_first = first == 0,
         .is_last = keys.end == visible,
         .maxima = maxima,
         .totals = totals,
         .corrections = corrections});
    if (first > 0) kernels_->norms.scale_lines({sums, sums.values, corrections});
    add_values(unit, keys, next, scratch);
  }
  const bool is_direct = unit.output.has_f32_rows();
  kernels_->norms.scale_lines({sums, is_direct ? unit.output : sums.values, totals});
  if (!is_direct) copy_block(*kernels_, queries, value_size_, sums.values, unit.output);
}

/// scores[key, query] = key * query^T, for whole vectors of queries.
void AttentionCall::score(const Unit& unit, Range keys, const Panels& query,
                          std::byte* scratch) const {
  const ContractionKernel& kernel = *scoring_;
  const Index rows = keys.size();
  const Index columns = round_up(unit.queries.size(), kernels_->lanes);
  const Matrix key = unit.key.from(keys.begin, 0);
  Prefetcher prefetcher =
      make_prefetcher(kernel.prefetch_slots(rows, columns, size_),
                      {range_of(unit.value.from(keys.begin, 0), rows, value_size_)});
  kernel.contract({.rows = rows,
                   .columns = columns,
                   .depth = size_,
                   .a = AStage(kernel).read(key, rows, size_, scratch + offsets_.key),
                   .b = query,
                   .sums = reinterpret_cast<float*>(scratch + offsets_.scores),
                   .sums_stride = score_stride_,
                   .prefetcher = &prefetcher});
}

/// As mask[key, query]. If all queries have the same, it stays one column.
Matrix AttentionCall::stage_mask(const Unit& unit, Range keys, bool is_staged,
                                 std::byte* scratch) const {
  if (!unit.mask) return {};
  const bool is_column = unit.mask.row_stride == 0;
  const Matrix staged = is_column ? Matrix{scratch + offsets_.mask, DataType::f32, 1, 0}
                                  : f32_rows(scratch + offsets_.mask, score_stride_);
  if (!is_staged) {
    copy_block(*kernels_, is_column ? 1 : unit.queries.size(), keys.size(),
               unit.mask.from(0, keys.begin), staged.transposed());
  }
  return staged;
}

/// sums[query, :] += scores^T * value
void AttentionCall::add_values(const Unit& unit, Range keys, const Unit& next,
                               std::byte* scratch) const {
  const ContractionKernel& kernel = *weighing_;
  const Index queries = unit.queries.size();
  const Index depth = keys.size();
  const Matrix scores = f32_rows(scratch + offsets_.scores, score_stride_);
  const Panels weights = AStage(kernel).read_columns(scores.transposed(), queries, depth,
                                                     scratch + offsets_.rounded_scores);
  const Matrix value = unit.value.from(keys.begin, 0);
  Panels values = b_in_place(kernel, value);
  if (!reads_values_in_place_) {
    const auto packed =
        PackedMatrix(kernel, depth, value_size_).placed_at(scratch + offsets_.value);
    packed.pack(value, depth, value_size_);
    values = packed.panels();
  }

  const Index slots = kernel.prefetch_slots(queries, value_size_, depth);
  const Index left = smaller(unit.visible - keys.end, key_block_);
  Prefetcher prefetcher =
      left > 0 ? make_prefetcher(slots, {range_of(unit.key.from(keys.end, 0), left, size_)})
               : make_prefetcher(slots, {range_of(unit.output, queries, value_size_),
                                         range_of(next.query, next.queries.size(), size_),
                                         range_of(next.key, smaller(keys_, key_block_), size_)});
  kernel.contract({.rows = queries,
                   .columns = value_size_,
                   .depth = depth,
                   .a = weights,
                   .b = values,
                   .sums = reinterpret_cast<float*>(scratch + offsets_.sums),
                   .sums_stride = sum_stride_,
                   .accumulate = keys.begin > 0,
                   .prefetcher = &prefetcher});
}

}  // namespace treadle
