// The work of the backward pass's tasks.
#include "ops/attention/backward.hpp"

#include <algorithm>
#include <cmath>

#include "ops/copy_block.hpp"
#include "ops/prefetch.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/packed_matrix.hpp"

namespace treadle {

/// One task on one worker. Each of its rows goes through its keys, which stay staged in between.
class AttentionBackwardCall::Sweep {
 public:
  Sweep(const AttentionBackwardCall& call, const Task& task, const Worker& worker)
      : call_(call),
        n_(call.n_),
        kernels_(*call.kernels_),
        kernel_(*call.kernel_),
        at_(call.buffers_),
        task_(task),
        scratch_(worker.own_scratch()),
        statistics_(reinterpret_cast<Statistics*>(worker.shared_scratch())) {}

  /// A log-sum-exp is all the shift that a query needs, unless it is so large that rounding has
  /// lost the total. That happens if a finite mask hides all keys. The softmax then runs again.
  void find_statistics() {
    constexpr float largest_exact = 256;
    const auto is_coarse = [](float shift) { return std::abs(shift) > largest_exact; };
    for (Index row = task_.rows.begin; row < task_.rows.end; ++row) {
      begin_row(row);
      const Matrix given = queries_.of(call_.log_sum_exp_);
      Statistics& found = *statistics(row);
      found = {};
      for (Index i = 0; i < count_; ++i) {
        found.shifts[i] = given.floats()[i * given.row_stride];
        found.factors[i] = 1;
      }
      if (std::ranges::none_of(found.shifts, is_coarse)) continue;
      const Statistics exact = run_softmax();
      for (Index i = 0; i < count_; ++i) {
        if (!is_coarse(found.shifts[i])) continue;
        found.shifts[i] = exact.factors[i] == 0 ? 0 : exact.shifts[i];
        found.factors[i] = exact.factors[i];
      }
    }
  }

  /// It fetches the beginning of the `next` task, which may be empty.
  void run(const Task& next) {
    for (Index block = task_.key_blocks.begin; block < task_.key_blocks.end; ++block) {
      staged_count(block) = 0;
      if (!task_.for_keys) continue;
      std::fill(slot(block) + at_.key_sums, slot(block) + at_.slot_bytes, std::byte{});
    }
    for (Index row = task_.rows.begin; row < task_.rows.end; ++row) run_row(row, next);
    if (!task_.for_keys) return;
    for (Index block = task_.key_blocks.begin; block < task_.key_blocks.end; ++block) {
      const Index keys = call_.keys_of(block).size();
      copy_block(kernels_, keys, n_.size, key_sums(block), keys_in(call_.key_gradient_, block));
      copy_block(kernels_, keys, n_.value_size, value_sums(block),
                 keys_in(call_.value_gradient_, block));
    }
  }

 private:
  using Ranges = std::initializer_list<PrefetchRange>;

  /// Of one row, as `ScoreGradients` takes them.
  struct alignas(cache_line_bytes) Statistics {
    float shifts[most_block_queries];
    float factors[most_block_queries];
  };

  struct StagedKeys {
    Panels key_rows;
    Panels value_rows;
    Panels key_panels;
  };

  void begin_row(Index row) {
    queries_ = call_.queries_of(task_, row);
    count_ = queries_.range.size();
  }

  Statistics run_softmax() const {
    Statistics result{};
    alignas(cache_line_bytes) float corrections[most_block_queries];
    const Panels query = pack_columns(call_.query_, n_.size, at_.query_columns);
    for (Index block = 0; block < call_.key_blocks_; ++block) {
      const Range keys = visible_keys(block);
      const Panels key = AStage(kernel_).convert(keys_in(call_.key_, block), keys.size(), n_.size,
                                                 slot(0) + at_.key_rows);
      multiply(keys.size(), padded(count_), n_.size, key, query, block_at(at_.scores), false, {});
      kernels_.norms.weigh_scores({.keys = keys.size(),
                                   .queries = count_,
                                   .scores = block_at(at_.scores),
                                   .mask = stage_mask(keys),
                                   .scale = call_.scale_,
                                   .diagonal = call_.diagonal(queries_.range, keys),
                                   .is_first = block == 0,
                                   .is_last = block == call_.key_blocks_ - 1,
                                   .maxima = result.shifts,
                                   .totals = result.factors,
                                   .corrections = corrections});
    }
    return result;
  }

  void run_row(Index row, const Task& next_task) {
    begin_row(row);
    const bool is_last = row + 1 == task_.rows.end;
    const Task& upcoming = is_last ? next_task : task_;
    next_queries_ = upcoming.rows.size() == 0
                        ? Queries{}
                        : call_.queries_of(upcoming, is_last ? upcoming.rows.begin : row + 1);
    has_begun_ = false;
    for (Index block = task_.key_blocks.begin; block < task_.key_blocks.end; ++block) {
      const Range keys = visible_keys(block);
      if (task_.for_queries && call_.mask_gradient_.first) {
        copy_block(kernels_, count_, call_.keys_of(block).end - keys.end, {},
                   queries_.of(call_.mask_gradient_).from(0, keys.end));
      }
      if (keys.size() == 0) continue;
      if (!has_begun_) stage_queries();
      const StagedKeys staged = stage_keys(block, keys.size());
      find_score_gradients(row, block, keys, staged);
      add_gradients(block, keys.size(), staged, is_last, next_task);
      has_begun_ = true;
    }
    if (!task_.for_queries) return;
    copy_block(kernels_, count_, n_.size, has_begun_ ? query_sums() : Matrix{},
               queries_.of(call_.query_gradient_));
  }

  /// Those of the block, up to the last that any of the queries sees.
  Range visible_keys(Index block) const {
    Range keys = call_.keys_of(block);
    if (call_.spec_.causal) keys.end = std::clamp(queries_.range.end, keys.begin, keys.end);
    const Matrix mask = queries_.of(call_.mask_).from(0, keys.begin);
    return {keys.begin, keys.begin + unmasked_keys(mask, count_, keys.size())};
  }

  void stage_queries() {
    query_columns_ = pack_columns(call_.query_, n_.size, at_.query_columns);
    gradient_columns_ = pack_columns(call_.output_gradient_, n_.value_size, at_.gradient_columns);
    if (task_.for_keys) {
      query_rows_ = pack_rows(call_.query_, n_.size, at_.query_rows);
      gradient_rows_ = pack_rows(call_.output_gradient_, n_.value_size, at_.gradient_rows);
    }
    // The mean of the weights' gradients under the softmax, without a pass over the keys. It is
    // subtracted from those, so it must round the output's gradient as their product does.
    kernels_.attention.dot_rows({count_, n_.value_size, queries_.of(call_.output_gradient_),
                                 queries_.of(call_.output_), centres_, kernel_.a.type});
  }

  /// Even f32 is copied, since the rows of heads that lie side by side share few sets of a cache.
  /// Kernels read whole groups of depth, so a block that serves fewer keys is padded anew.
  StagedKeys stage_keys(Index block, Index keys) const {
    const AStage stage(kernel_);
    std::byte* memory = slot(block);
    const auto panels = PackedMatrix(kernel_, keys, n_.size).placed_at(memory + at_.key_panels);
    if (staged_count(block) != keys) {
      staged_count(block) = keys;
      const Matrix key = keys_in(call_.key_, block);
      stage.convert(key, keys, n_.size, memory + at_.key_rows);
      stage.convert(keys_in(call_.value_, block), keys, n_.value_size, memory + at_.value_rows);
      if (task_.for_queries) panels.pack(key, keys, n_.size);
    }
    return {stage.converted(n_.size, memory + at_.key_rows),
            stage.converted(n_.value_size, memory + at_.value_rows), panels.panels()};
  }

  Matrix stage_mask(Range keys) const {
    const Matrix mask = queries_.of(call_.mask_).from(0, keys.begin);
    const Matrix staged = staged_mask(mask, scratch_ + at_.mask, call_.score_stride_);
    call_.stage_mask(mask, count_, keys.size(), staged);
    return staged;
  }

  void find_score_gradients(Index row, Index block, Range keys, const StagedKeys& staged) const {
    const Index rows = keys.size();
    const Index ahead = has_begun_ ? 0 : next_queries_.range.size();
    multiply(rows, padded(count_), n_.size, staged.key_rows, query_columns_, block_at(at_.scores),
             false,
             {range_of(next_queries_.of(call_.query_), ahead, n_.size),
              range_of(next_queries_.of(call_.output_), ahead, n_.value_size)});
    multiply(rows, padded(count_), n_.value_size, staged.value_rows, gradient_columns_,
             block_at(at_.gradients), false,
             {range_of(next_queries_.of(call_.output_gradient_), ahead, n_.value_size),
              range_of(queries_.of(call_.query_gradient_),
                       task_.for_queries && !has_begun_ ? count_ : 0, n_.size)});

    const bool for_mask = task_.for_queries && call_.mask_gradient_.first;
    const Matrix mask_gradients = for_mask ? block_at(at_.mask_gradients) : Matrix{};
    const WeightDropout dropout =
        call_.drops() ? call_.dropout(queries_.batch, queries_.head, queries_.range, keys)
                      : WeightDropout{};
    kernels_.attention.score_gradients({.keys = rows,
                                        .queries = count_,
                                        .stride = call_.score_stride_,
                                        .scores = block_at(at_.scores).floats(),
                                        .gradients = block_at(at_.gradients).floats(),
                                        .mask_gradients = mask_gradients.floats(),
                                        .mask = stage_mask(keys),
                                        .scale = call_.scale_,
                                        .diagonal = call_.diagonal(queries_.range, keys),
                                        .shifts = statistics(row)->shifts,
                                        .factors = statistics(row)->factors,
                                        .centres = centres_,
                                        .dropout = call_.drops() ? &dropout : nullptr});
    if (!for_mask) return;
    copy_block(kernels_, count_, rows, mask_gradients.transposed(),
               queries_.of(call_.mask_gradient_).from(0, call_.keys_of(block).begin));
  }

  void add_gradients(Index block, Index keys, const StagedKeys& staged, bool is_last_row,
                     const Task& next_task) const {
    const AStage stage(kernel_);
    std::byte* rounded = scratch_ + at_.rounded;
    const Matrix gradients = block_at(at_.gradients);
    const Index finished = is_last_row ? keys : 0;
    if (task_.for_keys && call_.value_gradient_.first) {
      multiply(keys, n_.value_size, count_, stage.read(block_at(at_.scores), keys, count_, rounded),
               gradient_rows_, value_sums(block), true,
               {range_of(keys_in(call_.value_gradient_, block), finished, n_.value_size)});
    }
    if (task_.for_keys && call_.key_gradient_.first) {
      multiply(keys, n_.size, count_, stage.read(gradients, keys, count_, rounded), query_rows_,
               key_sums(block), true,
               {range_of(keys_in(call_.key_gradient_, block), finished, n_.size)});
    }
    if (!task_.for_queries || !call_.query_gradient_.first) return;

    // The next keys that come from their tensors.
    const bool goes_on = block + 1 < task_.key_blocks.end;
    const Task& owner = goes_on ? task_ : next_task;
    const Index next = goes_on ? block + 1 : owner.key_blocks.begin;
    const bool is_cold = goes_on ? staged_count(next) == 0 : is_last_row && owner.rows.size() > 0;
    const Index ahead = is_cold ? call_.keys_of(next).size() : 0;
    multiply(count_, n_.size, keys,
             stage.read_columns(gradients.transposed(), count_, keys, rounded), staged.key_panels,
             query_sums(), has_begun_,
             {range_of(keys_in(call_.key_, owner, next), ahead, n_.size),
              range_of(keys_in(call_.value_, owner, next), ahead, n_.value_size)});
  }

  void multiply(Index rows, Index columns, Index depth, const Panels& a, const Panels& b,
                const Matrix& sums, bool accumulate, Ranges upcoming) const {
    Prefetcher prefetcher = make_prefetcher(kernel_.prefetch_slots(rows, columns, depth), upcoming);
    kernel_.contract({.rows = rows,
                      .columns = columns,
                      .depth = depth,
                      .a = a,
                      .b = b,
                      .sums = sums.floats(),
                      .sums_stride = sums.row_stride,
                      .accumulate = accumulate,
                      .prefetcher = &prefetcher});
  }

  Panels pack(const Matrix& b, Index depth, Index columns, Index offset) const {
    const auto packed = PackedMatrix(kernel_, depth, columns).placed_at(scratch_ + offset);
    packed.pack(b, depth, columns);
    return packed.panels();
  }
  /// The row's part of a tensor, as a B with a column for each query.
  Panels pack_columns(const Heads& tensor, Index size, Index offset) const {
    return pack(queries_.of(tensor).transposed(), size, count_, offset);
  }
  /// The same with a row for each.
  Panels pack_rows(const Heads& tensor, Index size, Index offset) const {
    return pack(queries_.of(tensor), count_, size, offset);
  }

  Matrix keys_in(const Heads& tensor, const Task& task, Index block) const {
    return tensor.at(task.batch, task.key_head).from(call_.keys_of(block).begin, 0);
  }
  Matrix keys_in(const Heads& tensor, Index block) const { return keys_in(tensor, task_, block); }

  Index padded(Index columns) const { return round_up(columns, kernels_.lanes); }
  Matrix block_at(Index offset) const { return f32_rows(scratch_ + offset, call_.score_stride_); }
  Matrix query_sums() const { return f32_rows(scratch_ + at_.query_sums, padded(n_.size)); }
  Matrix key_sums(Index block) const {
    return f32_rows(slot(block) + at_.key_sums, padded(n_.size));
  }
  Matrix value_sums(Index block) const {
    return f32_rows(slot(block) + at_.value_sums, padded(n_.value_size));
  }
  std::byte* slot(Index block) const {
    return scratch_ + at_.slots + (block - task_.key_blocks.begin) * at_.slot_bytes;
  }
  Index& staged_count(Index block) const {
    return reinterpret_cast<Index*>(scratch_ + at_.staged_counts)[block];
  }
  Statistics* statistics(Index row) const {
    const Index first_head = task_.batch * n_.heads + task_.key_head * call_.heads_per_key_;
    return statistics_ + first_head * call_.query_blocks_ + row;
  }

  const AttentionBackwardCall& call_;
  const AttentionSizes& n_;
  const KernelTable& kernels_;
  const ContractionKernel& kernel_;
  const Buffers& at_;
  Task task_;
  std::byte* scratch_;
  Statistics* statistics_;

  // Of the row in hand.
  Queries queries_;
  Queries next_queries_;
  Index count_ = 0;
  bool has_begun_ = false;  ///< It has met some keys.
  Panels query_columns_;
  Panels query_rows_;
  Panels gradient_columns_;
  Panels gradient_rows_;
  alignas(cache_line_bytes) float centres_[most_block_queries] = {};
};

void AttentionBackwardCall::run(Worker& worker) const {
  worker.phase(whole_heads_, [&](Index number) {
    Sweep sweep(*this, whole_task(number), worker);
    sweep.find_statistics();
    sweep.run(number + 1 < whole_heads_ ? whole_task(number + 1) : Task{});
  });
  const Index rows = heads_per_key_ * query_blocks_;
  worker.phase(split_heads_ * rows, [&](Index number) {
    Task task = whole_task(whole_heads_ + number / rows);
    task.rows = {number % rows, number % rows + 1};
    Sweep(*this, task, worker).find_statistics();
  });
  // Tasks are dealt out in turn, so that each worker's stripe begins with a long one.
  const Index tasks = split_heads_ * (key_parts_ + query_parts_);
  const Index stripe = ceil_div(tasks, worker.team_size());
  worker.phase(stripe * worker.team_size(), [&](Index tile) {
    const Index number = tile % stripe * worker.team_size() + tile / stripe;
    if (number < tasks) Sweep(*this, split_task(number), worker).run({});
  });
}

}  // namespace treadle
