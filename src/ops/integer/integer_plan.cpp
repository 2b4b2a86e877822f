#include <algorithm>

#include "ops/bounds.hpp"
#include "ops/integer/integer_product.hpp"
#include "ops/product/blocking.hpp"
#include "ops/product/sharing.hpp"

namespace treadle {
namespace {

/// With fewer, a tile would wait for weights that come from beyond L2.
constexpr Index rows_per_reading = 96;
/// Even if they then overflow L2.
constexpr Index least_tile_rows = 144;
constexpr Index most_step_columns = 256;

Index rounded_row_bytes(const Product& product) {
  return RoundedRows(product.packed.kernel().a.type, product.depth).row_bytes();
}

bool keeps_weights_in_l2(const Product& product) {
  return product.packed.bytes() <= 2 * b_block_bytes;
}

Index most_rows_for_cache(const Product& product) {
  const Index rows = a_block_bytes / rounded_row_bytes(product);
  return std::clamp(rows, least_tile_rows, max_tile_rows);
}

/// The s8 kernel that many rows widen int4 weights for, if the CPU has a faster one than theirs.
const ContractionKernel& kernel_for(const KernelTable& kernels, const Product& product,
                                    Index rows) {
  const ContractionKernel& own = product.packed.kernel();
  if (own.widen_b == nullptr || rows <= own.tile_rows) return own;
  const ContractionKernel& wide = kernels.select({.b_type = DataType::s8});
  const bool has_layout = wide.a.type == own.a.type && wide.b.group >= 4;
  return has_layout && wide.speed > own.speed ? wide : own;
}

class IntegerPlanner {
 public:
  IntegerPlanner(const KernelTable& kernels, const Product& product)
      : product_(product),
        kernel_(kernel_for(kernels, product, product.rows)),
        depth_(product.lists.depth) {
    plan_.kernels = &kernels;
    plan_.kernel = &kernel_;
    plan_.b_access = &kernel_ == &product.packed.kernel() ? BAccess::packed : BAccess::widened;
    plan_.slices = 1;
    plan_.column_unit = kernel_.b.width;
  }

  ProductPlan plan(int workers, Index batch) && {
    if (product_.rows == 0 || product_.columns == 0 || batch == 0) return plan_;
    const double cycles = product_cycles(kernel_, product_.rows, product_.columns, depth_);
    plan_.needs.workers = workers_for(double(batch) * cycles, workers);
    choose_blocks();
    choose_epilogue();
    cut(batch);
    choose_a_stage(batch);
    lay_out_scratch();
    plan_.needs.workers = static_cast<int>(smaller(plan_.needs.workers, batch * plan_.tiles()));
    return plan_;
  }

 private:
  void choose_blocks() {
    // One row of tiles reads B just once, so it need not stay in the cache.
    if (product_.rows <= kernel_.tile_rows && !plan_.packs_b()) {
      plan_.depth_block = exact_depth;
      plan_.column_step = max_tile_columns;
      return;
    }
    const Index longest = kernel_.cached_depth();
    const Index depth = larger(depth_, 1);
    plan_.depth_block = is_sliced() ? longest : largest_part(depth, ceil_div(depth, longest), 64);
    plan_.column_step = std::clamp(round_down(b_block_bytes / plan_.depth_block, widest_panel),
                                   widest_panel, most_step_columns);
  }

  void choose_epilogue() {
    const bool has_s32_rows = product_.output.type == DataType::s32;
    const bool has_rows =
        product_.output.has_f32_rows() || (has_s32_rows && product_.output.column_stride == 1);
    plan_.adds_residual = !is_sliced() && product_.residual && product_.residual.has_f32_rows();
    const bool residual_waits = product_.residual && !plan_.adds_residual;
    if (!is_sliced() && !residual_waits && !product_.preactivation) {
      plan_.bounds = bounds_of(product_.activation);
    }
    // The residual may be the output itself, so sums must not overwrite it.
    const bool has_partial_sums = plan_.depth_block < depth_ || product_.lists.zero_points;
    plan_.sums_in_output = has_rows && !residual_waits && !(product_.residual && has_partial_sums);
    const bool activates =
        product_.activation.kind != Activation::Kind::none && !plan_.bounds.apply;
    plan_.has_epilogue = !plan_.sums_in_output || product_.preactivation || activates;
  }

  /// A tile of whole rows rounds them itself, so rows are cut first while that costs little.
  void cut(Index batch) {
    const bool keeps_weights = keeps_weights_in_l2(product_);
    const Index row_bytes = (product_.depth + product_.columns) * Index{sizeof(float)};
    plan_.streams_rows =
        product_.rows > many_rows && product_.rows * row_bytes > plan_.kernels->unprefetched_bytes;
    Index most_rows = most_rows_for_cache(product_);
    if (keeps_weights) {
      // These rows and the prefetched next share L2 with the weights.
      most_rows = smaller(most_rows, larger(2 * few_rows, 64 * kib / row_bytes));
    }
    const Index row_units = ceil_div(product_.rows, kernel_.tile_rows);
    plan_.row_blocks = ceil_div(row_units, larger(1, most_rows / kernel_.tile_rows));
    plan_.column_blocks = 1;
    const Index workers = plan_.needs.workers;
    const Index rounds = product_.rows / (keeps_weights ? few_rows : rows_per_reading) / workers;
    if (workers > 1 && rounds > 0) {
      constexpr Index enough_rounds = 4;
      const Index wanted = larger(plan_.row_blocks, smaller(rounds, enough_rounds) * workers);
      plan_.row_blocks = smaller(row_units, round_up(wanted, workers));
    } else {
      share_among_workers(product_, batch, plan_);
    }
  }

  void choose_a_stage(Index batch) {
    const Matrix& a = product_.a;
    const bool reads_in_place =
        product_.has_rounded_rows ||
        (a.type == kernel_.a.type && a.column_stride == 1 && depth_ % kernel_.a.group == 0);
    // A phase costs as much as for each worker to round a row or two by itself.
    const bool repays_phase = plan_.column_blocks * product_.rows > Index{2} * plan_.needs.workers;
    plan_.rounds_first =
        !is_integer(a.type) && plan_.column_blocks > 1 && batch == 1 && repays_phase;
    plan_.stages_a = !reads_in_place && !plan_.rounds_first;
  }

  void lay_out_scratch() {
    constexpr Index strip_sums = 3 * kib;
    const Index rows = largest_part(product_.rows, plan_.row_blocks, kernel_.tile_rows);
    const Index step = smaller(product_.columns, plan_.column_step);
    plan_.tile_rows = rows;
    plan_.tile_columns = product_.columns;
    plan_.strip_rows = larger(1, strip_sums / (step * kernel_.tile_rows)) * kernel_.tile_rows;
    plan_.sums_stride = spread_stride(step);

    // The rounder's scratch comes first.
    const bool rounds = !is_integer(product_.a.type);
    Layout own;
    own.add(rounds ? RowRounder(*plan_.kernels, product_.depth).scratch_bytes() : 0);
    plan_.a_offset = own.add(plan_.stages_a ? rows * rounded_row_bytes(product_) : 0);
    plan_.b_offset =
        own.add(plan_.packs_b() ? PackedMatrix(kernel_, plan_.depth_block, step).bytes() : 0);
    plan_.sums_offset = own.add_floats(plan_.sums_in_output ? 0 : rows * plan_.sums_stride);
    plan_.totals_offset = own.add_floats(is_sliced() ? 2 * rows * plan_.sums_stride : 0);
    plan_.needs.worker_bytes = own.bytes();
    plan_.needs.shared_bytes = plan_.rounds_first ? product_.rows * rounded_row_bytes(product_) : 0;
  }

  bool is_sliced() const { return depth_ > exact_depth; }

  const Product& product_;
  const ContractionKernel& kernel_;
  Index depth_;
  ProductPlan plan_{};
};

}  // namespace

ProductPlan plan_integer_product(const KernelTable& kernels, const Product& product, int workers,
                                 Index batch) {
  return IntegerPlanner(kernels, product).plan(workers, batch);
}

TeamNeeds integer_needs_bound(const KernelTable& kernels, const Product& weights, Index rows,
                              int workers) {
  const ContractionKernel& kernel = kernel_for(kernels, weights, rows);
  const Index unit = larger(kernel.tile_rows, weights.packed.kernel().tile_rows);
  const Index tile_rows = smaller(rows, max_tile_rows) + unit;
  const Index row_bytes = rounded_row_bytes(weights);
  const Index sums = larger(tile_rows * spread_stride(smaller(weights.columns, most_step_columns)),
                            unit * spread_stride(smaller(weights.columns, max_tile_columns)));
  Layout own;
  own.add(RowRounder(kernels, weights.depth).scratch_bytes());
  own.add(smaller(tile_rows * row_bytes, larger(a_block_bytes, least_tile_rows * row_bytes)));
  own.add(&kernel == &weights.packed.kernel() ? 0 : b_block_bytes);
  own.add_floats(sums);
  own.add_floats(weights.lists.depth > exact_depth ? 2 * sums : 0);
  return {workers, smaller(rows, workers * rows_per_reading) * row_bytes, own.bytes()};
}

}  // namespace treadle
