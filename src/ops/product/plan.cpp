#include <cstdlib>

#include "base/memory.hpp"
#include "ops/bounds.hpp"
#include "ops/product/product.hpp"

namespace treadle {
namespace {

using Reading = ProductPlan::Reading;

// A block of A, the block of B in use and the next one share L2, which is 512 KiB or more.
constexpr Index a_block_bytes = 320 * kib;
constexpr Index b_block_bytes = 128 * kib;
constexpr Index max_tile_rows = 480;
constexpr Index max_tile_columns = 1024;
/// Sums that cannot be kept in the output.
constexpr Index sums_block_bytes = 512 * kib;
constexpr Index strip_sums = 3 * kib;

constexpr Index max_slices = 64;
constexpr Index least_slice_depth = 2048;
constexpr Index max_sliced_outputs = 64 * kib;
constexpr Index max_partial_sums = 1024 * kib;

/// The widest panel of any ISA.
constexpr Index widest_panel = 64;

/// Rows up to which packing plain weights would cost more than it gains.
constexpr Index few_rows = 12;

/// Dot products spare the packing of B, and pay for adding up the lanes of each result.
bool prefers_dot(const KernelTable& kernels, const Product& product) {
  if (product.b.row_stride != 1 || product.depth < kernels.lanes) return false;
  if (product.columns <= 4) return true;
  const Index most_rows =
      uses_bf16_instructions(kernels, product.math) ? few_rows / 2 : 2 * few_rows;
  return product.rows <= smaller(most_rows, larger(4, product.depth / 16));
}

/// Columns that fill little of a vector go to dot products, if enough rows share the copy.
bool repays_turning(const KernelTable& kernels, const Product& product) {
  return product.rows > few_rows && product.columns <= 4 &&
         product.depth >= 8 * Index{kernels.lanes} &&
         suits_dots(kernels, packed_kernel(kernels, product.math, DataType::f32), product.depth,
                    product.columns);
}

/// The last rows of B that whole vectors cannot be read from.
Index rows_near_end(const KernelTable& kernels, const Product& product) {
  const Index past = round_up(product.columns, kernels.lanes) - product.columns;
  if (past == 0) return 0;
  return product.b.row_stride > 0 ? ceil_div(past, product.b.row_stride) : product.depth;
}

/// Staging just those rows takes a second pass over the sums, which a long depth repays.
bool repays_second_pass(const KernelTable& kernels, const Product& product) {
  const Index staged = rows_near_end(kernels, product);
  const Index vectors = ceil_div(product.columns, kernels.lanes);
  return staged == 0 || (product.depth - staged - 2 * product.rows) * vectors > 32;
}

void choose_kernel(const KernelTable& kernels, const Product& product, ProductPlan& plan) {
  const auto choose = [&](const ContractionKernel& kernel, Reading reading) {
    plan.kernel = &kernel;
    plan.reading = reading;
  };
  if (product.packed != nullptr) {
    const ContractionKernel& kernel = product.packed->kernel();
    if (is_dot(kernel)) return choose(kernel, Reading::dot);
    const bool widens_once = &kernel == &kernels.widening && product.rows > 4 * few_rows;
    return widens_once ? choose(kernels.f32, Reading::widened) : choose(kernel, Reading::packed);
  }
  const bool b_is_bf16 = product.b.type == DataType::bf16;
  const bool rounds_b = product.math == Math::bf16 && !b_is_bf16;
  if (prefers_dot(kernels, product)) {
    if (b_is_bf16) return choose(kernels.dot_bf16, Reading::dot);
    return choose(rounds_b ? kernels.dot_rounding : kernels.dot_f32, Reading::dot);
  }
  if (repays_turning(kernels, product)) return choose(kernels.dot_f32, Reading::turned);
  const bool b_has_rows =
      product.b.column_stride == 1 && !rounds_b && repays_second_pass(kernels, product);
  const ContractionKernel& plain = b_is_bf16 ? kernels.widening : kernels.f32;
  if (b_has_rows && product.rows <= few_rows / 2) return choose(plain, Reading::in_place);
  if (uses_bf16_instructions(kernels, product.math)) return choose(kernels.bf16, Reading::staged);
  const bool b_is_compact = std::abs(product.b.row_bytes()) <= 4 * cache_line_bytes ||
                            std::abs(product.b.row_bytes()) * product.depth <= 32 * kib;
  // Rows that are a multiple of 1 KiB apart fall into so few sets that L2 cannot keep a block.
  const Index most_rows = product.b.row_bytes() % kib == 0 ? few_rows : 4 * few_rows;
  if (b_has_rows && (b_is_compact || product.rows <= most_rows)) {
    return choose(plain, Reading::in_place);
  }
  choose(kernels.f32, Reading::staged);
}

/// A long sum into a small output is cut into slices, for parallelism and for accuracy.
Index count_slices(const Product& product, Index batch) {
  const Index outputs = product.rows * product.columns;
  if (product.depth < 2 * least_slice_depth || product.packed != nullptr || batch > 1 ||
      outputs == 0 || outputs > max_sliced_outputs ||
      product.depth < 4 * larger(product.rows, product.columns)) {
    return 1;
  }
  return smaller(product.depth / least_slice_depth,
                 smaller(max_slices, max_partial_sums / outputs));
}

/// The kernel does what it can while the sums are in its registers.
void choose_epilogue(const Product& product, ProductPlan& plan) {
  const bool kernel_can = plan.slices == 1 && !is_dot(*plan.kernel);
  plan.adds_residual = kernel_can && product.residual && product.residual.has_f32_rows();
  // The residual may be the output itself, so sums must not overwrite it.
  const bool residual_waits = product.residual && !plan.adds_residual;
  if (kernel_can && !residual_waits && !product.preactivation)
    plan.bounds = bounds_of(product.activation);
  plan.sums_in_output = plan.slices > 1 || (product.output.has_f32_rows() && !residual_waits);
  const bool activates = product.activation.kind != Activation::Kind::none && !plan.bounds.apply;
  plan.has_epilogue =
      plan.slices == 1 && (!plan.sums_in_output || product.preactivation || activates);
}

void choose_blocks(const Product& product, Index batch, ProductPlan& plan) {
  const ContractionKernel& kernel = *plan.kernel;
  const Index depth = ceil_div(product.depth, plan.slices);
  plan.depth_block = depth_block(kernel, depth);
  plan.column_unit = kernel.b.width;
  if (is_dot(kernel)) {
    // Turned columns stay in L1.
    plan.depth_block = smaller(depth, (plan.reading == Reading::turned ? 2 : 4) * kib);
    plan.column_unit = cache_line_bytes / 4;
    plan.column_step = max_tile_columns;
    return;
  }
  if (plan.reading == Reading::in_place && product.rows <= few_rows &&
      product.columns > widest_panel && batch * product.depth > 1024 * kib / product.columns) {
    // From memory, few rows of B at a time, each read at length, are streams that the hardware can
    // follow.
    plan.depth_block = smaller(plan.depth_block, larger(32, depth / 256));
  }
  if (plan.reading == Reading::in_place) {
    plan.staged_depth = rows_near_end(*plan.kernels, product);
    plan.depth_block = smaller(plan.depth_block, larger(1, product.depth - plan.staged_depth));
  }
  if (plan.reading == Reading::staged && plan.stages_a && product.a.column_stride != 1) {
    // Half the depth leaves room for twice the rows, which share each staged block of B.
    plan.depth_block = ceil_div(depth_block(kernel, 2 * depth), 2);
  }
  const Index column_bytes = round_up(plan.depth_block, 4) * element_bytes(kernel.b.type);
  const Index fitting = round_down(b_block_bytes / column_bytes, widest_panel);
  // One row tile reads B just once, so it need not stay in the cache.
  const bool streams = plan.reading == Reading::packed && product.rows <= kernel.tile_rows;
  plan.column_step = streams ? max_tile_columns : smaller(fitting, max_tile_columns);
}

/// The size of the largest of `parts` even parts.
Index largest_part(Index size, Index parts, Index unit) {
  return parts == 1 ? size : ceil_div(ceil_div(size, unit), parts) * unit;
}

/// With about as many workers as tiles, looks for the cut whose last tile ends first. It may give
/// each tile just a part of a packed panel.
void even_out(const Product& product, Index repeats, Index fewest_row_blocks, ProductPlan& plan) {
  const Index tile_rows = plan.kernel->tile_rows;
  const Index lanes = plan.kernels->lanes;
  const Index most_row_blocks = smaller(2 * plan.row_blocks, ceil_div(product.rows, tile_rows));
  // A tile pays for its loads as for about two more rows and half a vector.
  const auto duration = [&](const ProductPlan& cut) {
    return ceil_div(repeats * cut.tiles(), cut.needs.workers) *
           (largest_part(product.rows, cut.row_blocks, tile_rows) + 2) *
           (largest_part(product.columns, cut.column_blocks, cut.column_unit) + lanes / 2);
  };
  for (ProductPlan cut = plan;; cut.column_blocks = ceil_div(product.columns, cut.column_unit)) {
    for (cut.row_blocks = fewest_row_blocks; cut.row_blocks <= most_row_blocks; ++cut.row_blocks) {
      if (duration(cut) < duration(plan)) plan = cut;
    }
    if (plan.reading != Reading::packed || cut.column_unit % (2 * lanes) != 0) return;
    cut.column_unit /= 2;
  }
}

/// Cuts the output into tiles that fit the cache, then further until the workers can share them
/// evenly. Each cut of the columns reads A once more, and each cut of the rows B.
void choose_tiles(const Product& product, Index repeats, ProductPlan& plan) {
  const ContractionKernel& kernel = *plan.kernel;
  const Index row_units = ceil_div(product.rows, kernel.tile_rows);
  const Index column_units = ceil_div(product.columns, plan.column_unit);
  const Index a_row_bytes = plan.depth_block * element_bytes(kernel.a.type);
  Index most_rows = smaller(max_tile_rows, a_block_bytes / a_row_bytes);
  const bool stages_b = plan.reading == Reading::staged || plan.reading == Reading::widened;
  if (plan.streams_rows && !stages_b) {
    // Two blocks of A and of the output share L2 with B. If all of B stays there, they can be
    // small.
    const bool keeps_b =
        product.depth * product.columns * element_bytes(kernel.b.type) <= 2 * b_block_bytes;
    const Index row_bytes = a_row_bytes + 4 * smaller(product.columns, plan.column_step);
    most_rows = smaller(most_rows, larger(24, (keeps_b ? 64 : 224) * kib / row_bytes));
  }
  plan.row_blocks = ceil_div(row_units, most_rows / kernel.tile_rows);
  Index most_columns = max_tile_columns;
  if (!plan.sums_in_output && plan.depth_block < product.depth) {
    const Index rows = ceil_div(row_units, plan.row_blocks) * kernel.tile_rows;
    most_columns = smaller(most_columns, sums_block_bytes / 4 / rows);
  }
  plan.column_blocks = ceil_div(column_units, most_columns / plan.column_unit);

  const Index fewest_row_blocks = plan.row_blocks;
  const Index workers = plan.needs.workers;
  if (workers == 1) return;
  // What reading an element once more costs, in multiply-adds.
  const double a_cost = plan.stages_a ? 4 : 0.5;
  const double b_cost = stages_b ? 5 : 2;
  constexpr double tolerable_share = 0.01;
  constexpr double impossible = 1e30;
  for (Index tiles = repeats * plan.tiles(); tiles < 8 * workers; tiles = repeats * plan.tiles()) {
    const double by_columns = plan.column_blocks < column_units
                                  ? a_cost * double(plan.column_blocks) / double(product.columns)
                                  : impossible;
    const double by_rows = plan.row_blocks < row_units
                               ? b_cost * double(plan.row_blocks) / double(product.rows)
                               : impossible;
    const double share = by_columns < by_rows ? by_columns : by_rows;
    const bool even = tiles % workers == 0 && plan.column_blocks * 2 <= column_units;
    if (share == impossible || (share > tolerable_share && (even || tiles >= 4 * workers))) break;
    if (by_columns < by_rows) {
      plan.column_blocks = smaller(column_units, 2 * plan.column_blocks);
    } else {
      plan.row_blocks = smaller(row_units, 2 * plan.row_blocks);
    }
  }
  if (!keeps_busy(repeats * plan.tiles(), plan.needs.workers))
    even_out(product, repeats, fewest_row_blocks, plan);
}

Index staged_b_bytes(const ProductPlan& plan, Index columns) {
  const int lanes = plan.kernels->lanes;
  if (plan.reading == Reading::packed || plan.reading == Reading::dot) return 0;
  if (plan.reading == Reading::turned) return columns * round_up(plan.depth_block, lanes) * 4;
  return PanelFormat(*plan.kernel, lanes, plan.depth_block, columns).bytes();
}

void lay_out_scratch(const Product& product, ProductPlan& plan) {
  const ContractionKernel& kernel = *plan.kernel;
  const Index rows = largest_part(product.rows, plan.row_blocks, kernel.tile_rows);
  const Index columns = largest_part(product.columns, plan.column_blocks, plan.column_unit);
  plan.tile_rows = rows;
  plan.tile_columns = columns;
  const Index step = smaller(columns, plan.column_step);
  // Sums outlive a step of columns only if more depth follows.
  plan.sums_stride = round_up(plan.depth_block < product.depth ? columns : step, 32) + 16;
  plan.strip_rows = larger(1, strip_sums / (step * kernel.tile_rows)) * kernel.tile_rows;

  Layout layout;
  plan.a_offset = layout.add(plan.stages_a ? staged_a_bytes(kernel, rows, plan.depth_block) : 0);
  plan.b_offset = layout.add(staged_b_bytes(plan, step));
  const Index sums_rows =
      plan.depth_block < product.depth ? rows : smaller(rows, plan.strip_rows + kernel.tile_rows);
  plan.sums_offset = layout.add_floats(plan.sums_in_output ? 0 : sums_rows * plan.sums_stride);
  plan.bias_offset = layout.add_floats(product.bias && !product.bias.has_f32_rows() ? columns : 0);
  plan.needs.worker_bytes = layout.bytes();
  if (plan.slices > 1) {
    Layout shared;
    shared.add_floats(plan.slices * product.rows * product.columns);
    plan.needs.shared_bytes = shared.bytes();
  }
}

ProductPlan plan_upright(const KernelTable& kernels, const Product& product, int workers,
                         Index batch) {
  ProductPlan plan{};
  plan.kernels = &kernels;
  plan.slices = count_slices(product, batch);
  choose_kernel(kernels, product, plan);
  if (product.rows == 0 || product.columns == 0 || batch == 0) return plan;

  plan.stages_a =
      !reads_a_in_place(*plan.kernel, product.a, product.depth, product.math == Math::bf16) ||
      (is_dot(*plan.kernel) && product.a.column_stride != 1);
  choose_epilogue(product, plan);
  // Reading the weights costs as much as about three rows, and writing a result as a depth of 8.
  const double cycles = double(batch) * double(product.rows + 3) * double(product.depth + 8) *
                        double(round_up(product.columns, kernels.lanes)) / 16;
  plan.needs.workers = workers_for(cycles, workers);

  plan.streams_rows =
      product.rows > 4 * few_rows && product.rows * (product.depth + product.columns) > 192 * kib;
  choose_blocks(product, batch, plan);
  choose_tiles(product, batch * plan.slices, plan);
  lay_out_scratch(product, plan);
  plan.needs.workers =
      static_cast<int>(smaller(plan.needs.workers, batch * plan.slices * plan.tiles()));
  return plan;
}

}  // namespace

ProductPlan plan_product(const KernelTable& kernels, const Product& product, int workers,
                         Index batch) {
  const bool column_major = product.output.row_stride == 1 && product.output.column_stride != 1;
  if (!column_major || product.packed != nullptr || product.bias) {
    return plan_upright(kernels, product, workers, batch);
  }
  ProductPlan plan = plan_upright(kernels, transposed(product), workers, batch);
  plan.transposed = true;
  return plan;
}

ProductPlan plan_blocks(const KernelTable& kernels, const Product& product) {
  constexpr Index several = 2;  // A batch is never sliced.
  return plan_upright(kernels, product, 1, several);
}

TeamNeeds product_needs_bound(Index rows, Index columns, Index depth, int workers) {
  // Either side may become the rows, and every size may be padded.
  const Index side = smaller(larger(rows, columns), max_tile_columns) + widest_panel;
  const Index other_side = smaller(smaller(rows, columns), max_tile_columns) + widest_panel;
  const Index factor_bytes = side * (smaller(depth, 4 * kib) + widest_panel) * 4;
  Layout own;
  own.add(
      smaller(factor_bytes, a_block_bytes + (max_tile_rows + 4) * 3 * cache_line_bytes + 8 * kib));
  own.add(smaller(factor_bytes, b_block_bytes));
  own.add(smaller(side * other_side * 4, sums_block_bytes + max_tile_rows * widest_panel * 4));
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
          .activation = product.activation};
}

}  // namespace treadle
