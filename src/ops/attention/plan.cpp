// Checks, the choice of kernels, and the cuts.
#include "base/memory.hpp"
#include "ops/attention/attention.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/blocking.hpp"
#include "ops/product/packed_matrix.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

/// With more, the lanes that a block of queries leaves empty cost less than the dots' folds.
constexpr Index most_queries_for_dots = 4;

void check_shapes(const Argument& query, const Argument& key, const Argument& value,
                  const Argument& mask, const Argument& output) {
  for (const Argument* tensor : {&query, &key, &value}) {
    check_tensor(*tensor);
    if (tensor->shape.rank() != 4) {
      fail(tensor->name, " has shape ", tensor->shape, ", expected batch, heads, length and size");
    }
  }
  const Index batch = query.shape[0];
  const Index heads = query.shape[1];
  const Index key_heads = key.shape[1];
  check_tensor(key, {batch, key_heads, key.shape[2], query.shape[3]});
  if (key_heads == 0 ? heads != 0 : heads % key_heads != 0) {
    fail("key has shape ", key.shape, ", expected heads that divide the query's ", heads);
  }
  check_tensor(value, {batch, key_heads, key.shape[2], value.shape[3]});
  check_tensor(output, {batch, heads, query.shape[2], value.shape[3]});
  if (!mask.given) return;
  check_tensor(mask);
  const Dims scores{batch, heads, query.shape[2], key.shape[2]};
  if (!broadcasts_to(mask.shape, scores)) {
    fail("mask has shape ", mask.shape, ", expected one that broadcasts to ", scores);
  }
}

}  // namespace

AttentionCall::AttentionCall(const AttentionSpec& spec, const ConstTensorView& query,
                             const ConstTensorView& key, const ConstTensorView& value,
                             const ConstTensorView& mask, const TensorView& output, int workers)
    : spec_(&spec), kernels_(&active_kernels()), scoring_(&kernels_->select()) {
  check_option("math", spec.math);
  check_shapes({"query", query}, {"key", key}, {"value", value}, {"mask", mask},
               {"output", output});
  if (checked_elements("output", output.shape) == 0) return;
  query_ = Heads({"query", query});
  key_ = Heads({"key", key});
  value_ = Heads({"value", value});
  mask_ = Heads({"mask", mask});
  output_ = Heads({"output", output});
  heads_ = query.shape[1];
  heads_per_key_ = heads_ / key.shape[1];
  queries_ = query.shape[2];
  keys_ = key.shape[2];
  size_ = query.shape[3];
  value_size_ = value.shape[3];
  units_ = query.shape[0] * heads_;
  sum_stride_ = round_up(value_size_, kernels_->lanes);

  // The kernel reads whole vectors of the values.
  reads_values_in_place_ = value_.first.column_stride == 1 && value_size_ == sum_stride_;
  weighing_ = &kernels_->select({.b_type = value.type});
  const bool may_be_padded = spec.ignores_padding && queries_ == keys_;
  uses_dots_ = queries_ <= most_queries_for_dots && !spec.causal && keys_ > 0 && !may_be_padded &&
               key_.first.column_stride == 1 && reads_values_in_place_;
  // Dots wait for memory, and blocks compute whole vectors of queries. The softmax and a unit's
  // overhead are counted as more size.
  const Index rows = uses_dots_ ? most_queries_for_dots : round_up(queries_, kernels_->lanes);
  const double multiply_adds = static_cast<double>(units_ * rows) * static_cast<double>(keys_) *
                               static_cast<double>(size_ + value_size_ + 64);
  needs_.workers = workers_for(multiply_adds / kernels_->lanes, workers);
  if (uses_dots_) {
    plan_dots();
  } else {
    plan_blocks();
  }
  needs_.workers = static_cast<int>(smaller(needs_.workers, units_));
}

void AttentionCall::plan_dots() {
  scoring_ = &kernels_->select({.form = KernelForm::dots, .b_type = key_.first.type});
  key_block_ = longest_block;
  chunks_ = ceil_div(keys_, key_block_);
  units_ = units_ / heads_per_key_ * chunks_;
  score_stride_ = spread_stride(key_block_);
  const Index rows = heads_per_key_ * queries_;
  partial_bytes_ = round_up(rows * (sum_stride_ + 2) * Index{sizeof(float)}, cache_line_bytes);
  Layout layout;
  offsets_.query = layout.add_floats(rows * size_);
  offsets_.scores = layout.add_floats(rows * score_stride_);
  offsets_.sums = layout.add(partial_bytes_);
  needs_.worker_bytes = layout.bytes();
  if (chunks_ > 1) needs_.shared_bytes = checked_product(units_, partial_bytes_, "the scratch");
}

void AttentionCall::plan_blocks() {
  scoring_ = &kernels_->select({.math = spec_->math});
  if (!scoring_->multiplies_in_f32()) {
    weighing_ = scoring_;
    reads_values_in_place_ = false;
  }
  // Narrower blocks give more workers a share, and change no sum unless they skip other keys.
  const Index lanes = kernels_->lanes;
  query_blocks_ = ceil_div(queries_, widest_block);
  skips_by_block_ = spec_->causal || (mask_.first.row_stride != 0 && queries_ > longest_block);
  if (!skips_by_block_) {
    const Index wanted = smaller(ceil_div(needs_.workers, units_), ceil_div(queries_, 2 * lanes));
    query_blocks_ = larger(query_blocks_, wanted);
  }
  units_ *= query_blocks_;
  const Index width = ceil_div(ceil_div(queries_, lanes), query_blocks_) * lanes;

  key_block_ = keys_ <= longest_block || spec_->ignores_padding
                   ? smaller(keys_, longest_block)
                   : round_up(ceil_div(keys_, ceil_div(keys_, longest_block)), scoring_->tile_rows);
  score_stride_ = spread_stride(width);
  Layout layout;
  offsets_.query = layout.add(PackedMatrix(*scoring_, size_, width).bytes());
  offsets_.key = layout.add(AStage(*scoring_).bytes(key_block_, size_));
  offsets_.value = layout.add(PackedMatrix(*weighing_, key_block_, value_size_).bytes());
  offsets_.mask = layout.add_floats(key_block_ * score_stride_);
  offsets_.scores = layout.add_floats(key_block_ * score_stride_);
  offsets_.rounded_scores = layout.add(AStage(*weighing_).column_bytes(width, key_block_));
  offsets_.sums = layout.add_floats(width * sum_stride_);
  needs_.worker_bytes = layout.bytes();
}

}  // namespace treadle
