// The blocking of a GEMM. `run.cpp` has the loops that it is for:
//
//   for each tile of the output, on any worker         row_blocks x column_blocks
//     for each block of depth                          depth_block: A's block is read or staged
//       for each step of the tile's columns            column_step: B's block is in L2
//         for each strip of the tile's rows            strip_rows: its sums are in L1
//           contract, and after the last depth, finish
#include "base/memory.hpp"
#include "ops/bounds.hpp"
#include "ops/integer/integer_product.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/b_access.hpp"
#include "ops/product/blocking.hpp"
#include "ops/product/sharing.hpp"

namespace treadle {
namespace {

constexpr Index max_slices = 64;
constexpr Index least_slice_depth = 2048;
constexpr Index max_sliced_outputs = 64 * kib;
constexpr Index max_partial_sums = 1024 * kib;

/// A dot product has a chain for each lane, so its blocks can be deeper than a tile's.
constexpr Index dot_depth_block = 4 * kib;

class Planner {
 public:
  Planner(const KernelTable& kernels, const Product& product, Index batch)
      : Planner(kernels, product, batch, choose_kernel(kernels, product)) {}

  ProductPlan plan(int workers) && {
    plan_.slices = count_slices();
    if (product_.rows == 0 || product_.columns == 0 || batch_ == 0) return plan_;
    plan_.stages_a = !a_stage_.reads_in_place(product_.a, product_.depth);
    choose_prefetching();
    plan_.needs.workers = workers_for(cycles(), workers);
    choose_epilogue();
    choose_depth_block();
    choose_column_step();
    cut_for_cache();
    share_among_workers(product_, batch_ * plan_.slices, plan_);
    lay_out_scratch();
    plan_.needs.workers =
        static_cast<int>(smaller(plan_.needs.workers, batch_ * plan_.slices * plan_.tiles()));
    return plan_;
  }

 private:
  Planner(const KernelTable& kernels, const Product& product, Index batch, KernelChoice choice)
      : product_(product),
        batch_(batch),
        kernel_(choice.kernel),
        a_stage_(kernel_, rounding_of(product.math)) {
    plan_.kernels = &kernels;
    plan_.kernel = &kernel_;
    plan_.b_access = choice.access;
  }

  /// A long sum into a small output is cut into slices, for parallelism and for accuracy.
  Index count_slices() const {
    constexpr Index least_depth_per_side = 4;
    const Index outputs = product_.rows * product_.columns;
    const bool is_long =
        product_.depth >= 2 * least_slice_depth &&
        product_.depth >= least_depth_per_side * larger(product_.rows, product_.columns);
    if (!is_long || product_.packed || batch_ > 1 || outputs == 0 || outputs > max_sliced_outputs) {
      return 1;
    }
    return smaller(product_.depth / least_slice_depth,
                   smaller(max_slices, max_partial_sums / outputs));
  }

  void choose_prefetching() {
    const Index cached_bytes = plan_.kernels->unprefetched_bytes;
    const Index b_bytes = product_.depth * product_.columns * element_bytes(kernel_.b.type);
    plan_.prefetches_b = !product_.b_is_recent || b_bytes > cached_bytes / batch_;
    const Index row_bytes = (product_.depth + product_.columns) * Index{sizeof(float)};
    plan_.streams_rows = product_.rows > many_rows && product_.rows * row_bytes > cached_bytes;
  }

  double cycles() const {
    return double(batch_) *
           product_cycles(kernel_, product_.rows, product_.columns, product_.depth);
  }

  /// The kernel does what it can while the sums are in its registers.
  void choose_epilogue() {
    const bool kernel_can = plan_.slices == 1 && !kernel_.is_dot();
    plan_.adds_residual = kernel_can && product_.residual && product_.residual.has_f32_rows();
    // The residual may be the output itself, so sums must not overwrite it.
    const bool residual_waits = product_.residual && !plan_.adds_residual;
    if (kernel_can && !residual_waits && !product_.preactivation) {
      plan_.bounds = bounds_of(product_.activation);
    }
    plan_.sums_in_output = plan_.slices > 1 || (product_.output.has_f32_rows() && !residual_waits);
    const bool activates =
        product_.activation.kind != Activation::Kind::none && !plan_.bounds.apply;
    plan_.has_epilogue =
        plan_.slices == 1 && (!plan_.sums_in_output || product_.preactivation || activates);
  }

  void choose_depth_block() {
    const Index depth = ceil_div(product_.depth, plan_.slices);
    if (kernel_.is_dot()) {
      plan_.depth_block = smaller(depth, dot_depth_block);
    } else if (plan_.b_access == BAccess::in_place) {
      plan_.staged_depth = rows_to_stage(product_, kernel_.lanes);
      plan_.depth_block = depth_block_in_place(depth);
    } else if (plan_.b_access == BAccess::staged && plan_.stages_a &&
               product_.a.column_stride != 1) {
      // Half the depth leaves room for twice the rows, which share each staged block of B.
      plan_.depth_block = ceil_div(depth_block(kernel_, 2 * depth), 2);
    } else {
      plan_.depth_block = depth_block(kernel_, depth);
    }
  }

  /// From memory, few rows of B at a time, each read at length, are streams that the hardware's
  /// prefetcher can follow.
  Index depth_block_in_place(Index depth) const {
    constexpr Index cached_elements = 1024 * kib;
    constexpr Index most_streams = 32;
    constexpr Index most_blocks = 256;  // Adding up more would lose digits.
    const bool comes_from_memory = product_.rows <= few_rows && product_.columns > widest_panel &&
                                   batch_ * product_.depth > cached_elements / product_.columns;
    const Index usual = depth_block(kernel_, depth);
    return comes_from_memory ? smaller(usual, larger(most_streams, depth / most_blocks)) : usual;
  }

  void choose_column_step() {
    // Workers that cut dot products share no cache line of the output.
    plan_.column_unit =
        kernel_.is_dot() ? cache_line_bytes / Index{sizeof(float)} : kernel_.b.width;
    // One row of tiles reads B just once, so it need not stay in the cache.
    const bool is_read_once =
        plan_.b_access == BAccess::packed && product_.rows <= kernel_.tile_rows;
    plan_.column_step = max_tile_columns;
    if (kernel_.is_dot() || is_read_once) return;
    const Index column_bytes =
        round_up(plan_.depth_block, deepest_group) * element_bytes(kernel_.b.type);
    plan_.column_step =
        smaller(max_tile_columns, round_down(b_block_bytes / column_bytes, widest_panel));
  }

  void cut_for_cache() {
    const Index row_units = ceil_div(product_.rows, kernel_.tile_rows);
    plan_.row_blocks = ceil_div(row_units, larger(1, most_tile_rows() / kernel_.tile_rows));
    Index most_columns = max_tile_columns;
    if (!plan_.sums_in_output && has_more_depth()) {
      const Index rows = ceil_div(row_units, plan_.row_blocks) * kernel_.tile_rows;
      most_columns = smaller(most_columns, sums_block_bytes / Index{sizeof(float)} / rows);
    }
    plan_.column_blocks =
        ceil_div(ceil_div(product_.columns, plan_.column_unit), most_columns / plan_.column_unit);
  }

  Index most_tile_rows() const {
    const Index a_row_bytes = plan_.depth_block * element_bytes(kernel_.a.type);
    const Index most = smaller(max_tile_rows, a_block_bytes / a_row_bytes);
    if (!plan_.streams_rows || plan_.packs_b()) return most;
    // This block of A and of the output and the prefetched next share L2 with B. If all of B stays
    // there, they can be small.
    const bool keeps_b =
        product_.depth * product_.columns * element_bytes(kernel_.b.type) <= 2 * b_block_bytes;
    const Index block_bytes = keeps_b ? 64 * kib : 224 * kib;
    const Index row_bytes =
        a_row_bytes + Index{sizeof(float)} * smaller(product_.columns, plan_.column_step);
    return smaller(most, larger(2 * few_rows, block_bytes / row_bytes));
  }

  void lay_out_scratch() {
    constexpr Index strip_sums = 3 * kib;  // They share L1 with a panel of B.
    const Index rows = largest_part(product_.rows, plan_.row_blocks, kernel_.tile_rows);
    const Index columns = largest_part(product_.columns, plan_.column_blocks, plan_.column_unit);
    const Index step = smaller(columns, plan_.column_step);
    plan_.tile_rows = rows;
    plan_.tile_columns = columns;
    plan_.strip_rows = larger(1, strip_sums / (step * kernel_.tile_rows)) * kernel_.tile_rows;
    // Sums outlive their strip only if more depth follows.
    plan_.sums_stride = spread_stride(has_more_depth() ? columns : step);
    const Index sums_rows =
        has_more_depth() ? rows : smaller(rows, plan_.strip_rows + kernel_.tile_rows);

    Layout own;
    plan_.a_offset = own.add(plan_.stages_a ? a_stage_.bytes(rows, plan_.depth_block) : 0);
    plan_.b_offset = own.add(b_copy_bytes(step));
    plan_.sums_offset = own.add_floats(plan_.sums_in_output ? 0 : sums_rows * plan_.sums_stride);
    plan_.bias_offset =
        own.add_floats(product_.bias && !product_.bias.has_f32_rows() ? columns : 0);
    plan_.needs.worker_bytes = own.bytes();
    Layout shared;
    if (plan_.slices > 1) shared.add_floats(plan_.slices * product_.rows * product_.columns);
    plan_.needs.shared_bytes = shared.bytes();
  }

  Index b_copy_bytes(Index columns) const {
    if (plan_.b_access == BAccess::packed || kernel_.is_dot()) return 0;
    return PackedMatrix(kernel_, plan_.depth_block, columns).bytes();
  }

  bool has_more_depth() const { return plan_.cuts_depth(product_.depth); }

  const Product& product_;
  Index batch_;
  const ContractionKernel& kernel_;
  AStage a_stage_;
  ProductPlan plan_{};
};

}  // namespace

ProductPlan plan_product(const KernelTable& kernels, const Product& product, int workers,
                         Index batch) {
  if (product.is_integer()) return plan_integer_product(kernels, product, workers, batch);
  const bool is_column_major = product.output.row_stride == 1 && product.output.column_stride != 1;
  if (!is_column_major || product.packed || product.bias) {
    return Planner(kernels, product, batch).plan(workers);
  }
  ProductPlan plan = Planner(kernels, transposed(product), batch).plan(workers);
  plan.transposed = true;
  return plan;
}

ProductPlan plan_blocks(const KernelTable& kernels, const Product& product) {
  constexpr Index several = 2;  // A batch is never sliced.
  if (product.is_integer()) return plan_integer_product(kernels, product, 1, several);
  return Planner(kernels, product, several).plan(1);
}

TeamNeeds product_needs_bound(Index rows, Index columns, Index depth, int workers) {
  // Either side may become the rows, and every size may be padded.
  constexpr Index float_bytes = sizeof(float);
  constexpr Index a_padding_bytes =
      (max_tile_rows + deepest_group) * 3 * cache_line_bytes + 8 * kib;
  constexpr Index sums_padding_bytes = max_tile_rows * widest_panel * float_bytes;
  const Index side = smaller(larger(rows, columns), max_tile_columns) + widest_panel;
  const Index other_side = smaller(smaller(rows, columns), max_tile_columns) + widest_panel;
  const Index factor_bytes = side * (smaller(depth, dot_depth_block) + widest_panel) * float_bytes;
  Layout own;
  own.add(smaller(factor_bytes, a_block_bytes + a_padding_bytes));
  own.add(smaller(factor_bytes, b_block_bytes));
  own.add(smaller(side * other_side * float_bytes, sums_block_bytes + sums_padding_bytes));
  own.add_floats(side);
  Layout shared;
  if (depth >= 2 * least_slice_depth) {
    const Index outputs = smaller(rows, max_sliced_outputs) * smaller(columns, max_sliced_outputs);
    shared.add_floats(
        smaller(max_partial_sums, outputs * smaller(max_slices, depth / least_slice_depth)));
  }
  return {workers, shared.bytes(), own.bytes()};
}

Product transposed(const Product& product) {
  return {.rows = product.columns,
          .columns = product.rows,
          .depth = product.depth,
          .math = product.math,
          .a = product.b.transposed(),
          .b = product.a.transposed(),
          .residual = product.residual.transposed(),
          .preactivation = product.preactivation.transposed(),
          .output = product.output.transposed(),
          .activation = product.activation,
          .differentiates = product.differentiates};
}

}  // namespace treadle
