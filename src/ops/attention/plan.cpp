// The forward pass's checks, choice of kernels and cuts.
#include "base/memory.hpp"
#include "ops/attention/forward.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/packed_matrix.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

/// With more, the lanes that a block of queries leaves empty cost less than the dots' folds.
constexpr Index most_queries_for_dots = 4;

}  // namespace

AttentionCall::AttentionCall(const AttentionSpec& spec, const ConstTensorView& query,
                             const ConstTensorView& key, const ConstTensorView& value,
                             const ConstTensorView& mask, const TensorView& output, int workers,
                             const TensorView& log_sum_exp, const void* seed)
    : AttentionPass(spec, query, key, value, mask, seed), scoring_(&kernels_->select()) {
  check_tensor({"output", output}, output_shape());
  if (log_sum_exp.given()) log_sum_exp_ = log_sum_exp_of(log_sum_exp);
  if (checked_elements("output", log_sum_exp.given() ? log_sum_exp.shape : output.shape) == 0)
    return;
  output_ = Heads({"output", output});
  units_ = n_.batch * n_.heads;
  sum_stride_ = round_up(n_.value_size, kernels_->lanes);

  // The kernel reads whole vectors of the values.
  reads_values_in_place_ = value_.first.column_stride == 1 && n_.value_size == sum_stride_;
  weighing_ = &kernels_->select({.b_type = value.type});
  const bool may_be_padded = spec.ignores_padding && n_.queries == n_.keys;
  const bool trains = log_sum_exp.given() || drops();
  uses_dots_ = !trains && n_.queries <= most_queries_for_dots && !spec.causal && n_.keys > 0 &&
               !may_be_padded && key_.first.column_stride == 1 && reads_values_in_place_;
  // Dots wait for memory, and blocks compute whole vectors of queries. The softmax and a unit's
  // overhead are counted as more size.
  const Index rows = uses_dots_ ? most_queries_for_dots : round_up(n_.queries, kernels_->lanes);
  const double multiply_adds = static_cast<double>(units_ * rows) * static_cast<double>(n_.keys) *
                               static_cast<double>(n_.size + n_.value_size + 64);
  needs_.workers = workers_for(multiply_adds / kernels_->lanes, workers);
  if (uses_dots_) {
    plan_dots();
  } else {
    plan_blocks();
  }
  needs_.workers = static_cast<int>(smaller(needs_.workers, units_));
  needs_.worker_bytes = offsets_.end + kept_blocks_ * offsets_.block_bytes();
}

void AttentionCall::plan_dots() {
  scoring_ = &kernels_->select({.form = KernelForm::dots, .b_type = key_.first.type});
  key_block_ = longest_block;
  chunks_ = ceil_div(n_.keys, key_block_);
  units_ = units_ / heads_per_key_ * chunks_;
  score_stride_ = spread_stride(key_block_);
  const Index rows = heads_per_key_ * n_.queries;
  partial_bytes_ = partial_bytes(rows, sum_stride_);
  offsets_ = lay_out_dots(rows, n_.size, sum_stride_);
  if (chunks_ > 1) needs_.shared_bytes = checked_product(units_, partial_bytes_, "the scratch");
}

void AttentionCall::plan_blocks() {
  scoring_ = &kernels_->select({.math = spec_.math});
  if (!scoring_->multiplies_in_f32()) {
    weighing_ = scoring_;
    reads_values_in_place_ = false;
  }
  // Narrower blocks give more workers a share, and change no sum unless they skip other keys.
  const Index lanes = kernels_->lanes;
  query_blocks_ = ceil_div(n_.queries, most_block_queries);
  skips_by_block_ = spec_.causal || (mask_.first.row_stride != 0 && n_.queries > longest_block);
  if (!skips_by_block_) {
    const Index wanted = smaller(ceil_div(needs_.workers, units_), ceil_div(n_.queries, 2 * lanes));
    query_blocks_ = larger(query_blocks_, wanted);
  }
  units_ *= query_blocks_;
  const Index width = ceil_div(ceil_div(n_.queries, lanes), query_blocks_) * lanes;

  key_block_ =
      n_.keys <= longest_block || spec_.ignores_padding
          ? smaller(n_.keys, longest_block)
          : round_up(ceil_div(n_.keys, ceil_div(n_.keys, longest_block)), scoring_->tile_rows);
  score_stride_ = spread_stride(width);
  offsets_ = lay_out_blocks(*scoring_, *weighing_, n_, width, key_block_);
  if (!scoring_->multiplies_in_f32() && key_block_ > 0 && query_blocks_ * heads_per_key_ > 1) {
    kept_blocks_ =
        smaller(ceil_div(n_.keys, key_block_), most_kept_bytes / larger(1, offsets_.block_bytes()));
  }
}

Index AttentionCall::partial_bytes(Index rows, Index sum_stride) {
  return round_up(checked_product(rows, sum_stride + 2, "the scratch") * Index{sizeof(float)},
                  cache_line_bytes);
}

AttentionCall::Offsets AttentionCall::lay_out_dots(Index rows, Index size, Index sum_stride) {
  Layout layout;
  return {.query = layout.add_floats(rows * size),
          .scores = layout.add_floats(rows * spread_stride(longest_block)),
          .sums = layout.add(partial_bytes(rows, sum_stride)),
          .end = layout.bytes()};
}

AttentionCall::Offsets AttentionCall::lay_out_blocks(const ContractionKernel& scoring,
                                                     const ContractionKernel& weighing,
                                                     const AttentionSizes& n, Index width,
                                                     Index key_block) {
  Layout layout;
  return {.query = layout.add(PackedMatrix(scoring, n.size, width).bytes()),
          .mask = layout.add_floats(key_block * spread_stride(width)),
          .scores = layout.add_floats(key_block * spread_stride(width)),
          .rounded_scores = layout.add(AStage(weighing).column_bytes(width, key_block)),
          .sums = layout.add_floats(width * round_up(n.value_size, scoring.lanes)),
          .key = layout.add(AStage(scoring).bytes(key_block, n.size)),
          .value = layout.add(PackedMatrix(weighing, key_block, n.value_size).bytes()),
          .end = layout.bytes()};
}

TeamNeeds AttentionCall::needs_bound(Math math, const AttentionSizes& n, int workers) {
  const ContractionKernel& kernel = active_kernels().select({.math = math});
  const Index key_block = round_up(longest_block, kernel.tile_rows);
  // For dots, all heads may share one key head, or each may have its own.
  const Index queries = smaller(n.queries, most_queries_for_dots);
  const Index sum_stride = round_up(n.value_size, kernel.lanes);
  const Index partials =
      checked_product(n.batch * n.heads, ceil_div(n.keys, longest_block), "the scratch");
  const Offsets blocks = lay_out_blocks(kernel, kernel, n, most_block_queries, key_block);
  const Index kept_blocks = kernel.multiplies_in_f32() ? 0 : ceil_div(n.keys, longest_block);
  const Index kept_bytes =
      smaller(most_kept_bytes, smaller(kept_blocks, most_kept_bytes) * blocks.block_bytes());
  return {
      .workers = workers,
      .shared_bytes = checked_product(partials, partial_bytes(queries, sum_stride), "the scratch"),
      .worker_bytes =
          larger(blocks.end + kept_bytes, lay_out_dots(n.heads * queries, n.size, sum_stride).end)};
}

}  // namespace treadle
