// The backward pass's checks, cuts and tasks.
#include "base/memory.hpp"
#include "ops/attention/backward.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/packed_matrix.hpp"
#include "runtime/cpu.hpp"

namespace treadle {

AttentionBackwardCall::AttentionBackwardCall(const AttentionSpec& spec,
                                             const AttentionGradients& tensors, int workers,
                                             const void* seed)
    : AttentionPass(spec, tensors.query, tensors.key, tensors.value, tensors.mask, seed),
      kernel_(&kernels_->select({.math = spec.math})) {
  const auto required = [](const Argument& tensor, const Dims& shape) {
    check_tensor(tensor, shape);
    return Heads(tensor);
  };
  const auto optional = [](const Argument& tensor, const Dims& shape) {
    check_optional(tensor, shape);
    return tensor.has_elements() ? Heads(tensor) : Heads();
  };
  output_gradient_ = required({"output_gradient", tensors.output_gradient}, output_shape());
  output_ = required({"output", tensors.output}, output_shape());
  log_sum_exp_ = log_sum_exp_of(tensors.log_sum_exp);
  query_gradient_ = optional({"query_gradient", tensors.query_gradient}, tensors.query.shape);
  key_gradient_ = optional({"key_gradient", tensors.key_gradient}, tensors.key.shape);
  value_gradient_ = optional({"value_gradient", tensors.value_gradient}, tensors.value.shape);
  mask_gradient_ =
      optional({"mask_gradient", tensors.mask_gradient}, {n_.batch, n_.heads, n_.queries, n_.keys});
  for_queries_ = query_gradient_.first || mask_gradient_.first;
  for_keys_ = key_gradient_.first || value_gradient_.first;
  if (for_queries_ || for_keys_) plan(workers);
}

void AttentionBackwardCall::plan(int workers) {
  const Index lanes = kernels_->lanes;
  query_blocks_ = ceil_div(n_.queries, most_block_queries);
  const Index width = ceil_div(ceil_div(n_.queries, lanes), larger(query_blocks_, 1)) * lanes;
  const Index even_block = ceil_div(n_.keys, larger(ceil_div(n_.keys, longest_block), 1));
  key_block_ = smaller(round_up(larger(even_block, 1), kernel_->tile_rows), longest_block);
  key_blocks_ = ceil_div(n_.keys, key_block_);
  score_stride_ = spread_stride(width);
  buffers_ = Buffers(*kernel_, n_, width, key_block_, key_blocks_);

  // The softmax and the staging are counted as more size.
  const double multiply_adds =
      static_cast<double>(n_.batch * n_.heads) * static_cast<double>(round_up(n_.queries, lanes)) *
      static_cast<double>(n_.keys) * static_cast<double>(3 * n_.size + 2 * n_.value_size + 128);
  workers = workers_for(multiply_adds / static_cast<double>(lanes), workers);

  // A split head takes seven products for five.
  const Index key_heads = n_.batch * n_.key_heads;
  const Index left_over = key_heads % workers;
  split_heads_ = 7 * left_over < Index{5} * workers || for_queries_ != for_keys_ ? left_over : 0;
  whole_heads_ = key_heads - split_heads_;
  if (split_heads_ > 0) {
    // Each task stages the other side anew, so there are only enough to even out the load.
    const Index parts = ceil_div(Index{4} * workers, split_heads_);
    key_parts_ = for_keys_ ? smaller(parts, key_blocks_) : 0;
    query_parts_ = for_queries_ ? smaller(parts, heads_per_key_ * query_blocks_) : 0;
  }
  const Index tasks = whole_heads_ + split_heads_ * (key_parts_ + query_parts_);
  needs_ = {static_cast<int>(smaller(workers, tasks)), statistics_bytes(n_), buffers_.bytes};
}

TeamNeeds AttentionBackwardCall::needs_bound(Math math, const AttentionSizes& n, int workers) {
  const Buffers buffers(active_kernels().select({.math = math}), n, most_block_queries,
                        longest_block, ceil_div(n.keys, longest_block));
  return {workers, statistics_bytes(n), buffers.bytes};
}

/// A shift and a factor for each query.
Index AttentionBackwardCall::statistics_bytes(const AttentionSizes& n) {
  const Index blocks = n.batch * n.heads * ceil_div(n.queries, most_block_queries);
  return checked_product(blocks, 2 * most_block_queries * Index{sizeof(float)}, "the scratch");
}

AttentionBackwardCall::Buffers::Buffers(const ContractionKernel& kernel, const AttentionSizes& n,
                                        Index width, Index key_block, Index key_blocks) {
  const AStage stage(kernel);
  Layout slot;
  key_rows = slot.add(stage.bytes(key_block, n.size));
  value_rows = slot.add(stage.bytes(key_block, n.value_size));
  key_panels = slot.add(PackedMatrix(kernel, key_block, n.size).bytes());
  key_sums = slot.add_floats(key_block * round_up(n.size, kernel.lanes));
  value_sums = slot.add_floats(key_block * round_up(n.value_size, kernel.lanes));
  slot_bytes = slot.bytes();

  Layout layout;
  query_columns = layout.add(PackedMatrix(kernel, n.size, width).bytes());
  query_rows = layout.add(PackedMatrix(kernel, width, n.size).bytes());
  gradient_columns = layout.add(PackedMatrix(kernel, n.value_size, width).bytes());
  gradient_rows = layout.add(PackedMatrix(kernel, width, n.value_size).bytes());
  query_sums = layout.add_floats(width * round_up(n.size, kernel.lanes));
  for (Index* block : {&scores, &gradients, &mask, &mask_gradients}) {
    *block = layout.add_floats(key_block * spread_stride(width));
  }
  rounded = layout.add(larger(stage.bytes(key_block, width), stage.column_bytes(width, key_block)));
  staged_counts = layout.add(key_blocks * Index{sizeof(Index)});
  slots = layout.add(checked_product(key_blocks, slot_bytes, "the scratch"));
  bytes = layout.bytes();
}

AttentionBackwardCall::Task AttentionBackwardCall::whole_task(Index number) const {
  return {.batch = number / n_.key_heads,
          .key_head = number % n_.key_heads,
          .rows = {0, heads_per_key_ * query_blocks_},
          .key_blocks = {0, key_blocks_},
          .for_queries = for_queries_,
          .for_keys = for_keys_};
}

/// The longest come first: under a causal mask, those are the first keys and the last queries.
AttentionBackwardCall::Task AttentionBackwardCall::split_task(Index number) const {
  Task task = whole_task(whole_heads_ + number % split_heads_);
  const Index part = number / split_heads_;
  task.for_keys = part < key_parts_;
  task.for_queries = !task.for_keys;
  if (task.for_keys) {
    task.key_blocks = even_part(key_blocks_, key_parts_, part);
  } else {
    task.rows = even_part(task.rows.end, query_parts_, key_parts_ + query_parts_ - 1 - part);
  }
  return task;
}

AttentionBackwardCall::Queries AttentionBackwardCall::queries_of(const Task& task,
                                                                 Index row) const {
  return {task.batch, task.key_head * heads_per_key_ + row / query_blocks_,
          even_part(n_.queries, query_blocks_, row % query_blocks_, kernels_->lanes)};
}

}  // namespace treadle
