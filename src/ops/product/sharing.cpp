#include "ops/product/sharing.hpp"

#include "ops/product/blocking.hpp"

namespace treadle {
namespace {

/// Spare tiles let the others make up for a slow worker. These many each are plenty...
constexpr Index plenty_of_tiles = 8;
/// ...and these many are enough, if a further cut would cost more than that share of the work.
constexpr Index enough_tiles = 4;
constexpr double tolerable_share = 0.01;
/// A shorter tile is not worth stealing: its output has to move to the thief's cache, and back.
constexpr double least_spare_cycles = 16000;

/// Each cut of the columns reads A once more, and each cut of the rows B. This halves the cheaper.
void halve_tiles(const Product& product, Index repeats, ProductPlan& plan) {
  // What reading an element once more costs, in multiply-adds. A cut through the rows of a B in
  // place also breaks its streams, which a few rows of A wait for.
  const bool streams_b = plan.b_access == BAccess::in_place && !plan.kernel->is_dot();
  const double a_reading = streams_b && product.rows <= few_rows ? 32 : plan.stages_a ? 4 : 0.5;
  // It breaks the streams of the output too, which a shallow product waits for.
  constexpr double restarting_row = 512;
  const double a_cost = a_reading + restarting_row / double(product.depth + 1);
  const double b_cost = plan.packs_b() ? 5 : 2;
  constexpr double impossible = 1e30;
  const Index row_units = ceil_div(product.rows, plan.kernel->tile_rows);
  const Index column_units = ceil_div(product.columns, plan.column_unit);
  const Index workers = plan.needs.workers;
  const double cycles =
      double(repeats) * product_cycles(*plan.kernel, product.rows, product.columns, product.depth);
  const Index each = workers_for(cycles / double(workers), plenty_of_tiles, least_spare_cycles);
  for (Index tiles = repeats * plan.tiles(); tiles < each * workers;
       tiles = repeats * plan.tiles()) {
    const double by_columns = plan.column_blocks < column_units
                                  ? a_cost * double(plan.column_blocks) / double(product.columns)
                                  : impossible;
    const double by_rows = plan.row_blocks < row_units
                               ? b_cost * double(plan.row_blocks) / double(product.rows)
                               : impossible;
    const double share = by_columns < by_rows ? by_columns : by_rows;
    const bool are_even = tiles % workers == 0 &&
                          (plan.column_blocks * 2 <= column_units || share > 3 * tolerable_share);
    const bool are_enough = are_even || tiles >= enough_tiles * workers;
    if (share == impossible || (share > tolerable_share && are_enough)) return;
    if (by_columns < by_rows) {
      plan.column_blocks = smaller(column_units, 2 * plan.column_blocks);
    } else {
      plan.row_blocks = smaller(row_units, 2 * plan.row_blocks);
    }
  }
}

/// With about as many workers as tiles, looks for the cut whose last tile ends first. It may give
/// each tile just a part of a packed panel.
void even_out(const Product& product, Index repeats, Index fewest_row_blocks, ProductPlan& plan) {
  const Index tile_rows = plan.kernel->tile_rows;
  const Index lanes = plan.kernel->lanes;
  const Index most_row_blocks = smaller(2 * plan.row_blocks, ceil_div(product.rows, tile_rows));
  // A tile pays for its loads as for about two more rows and half a vector.
  const auto duration = [&](const ProductPlan& cut) {
    return ceil_div(repeats * cut.tiles(), cut.needs.workers) *
           (largest_part(product.rows, cut.row_blocks, tile_rows) + 2) *
           (largest_part(product.columns, cut.column_blocks, cut.column_unit) + lanes / 2);
  };
  const bool may_split_panels = plan.b_access == BAccess::packed && !plan.kernel->is_dot();
  for (ProductPlan cut = plan;; cut.column_blocks = ceil_div(product.columns, cut.column_unit)) {
    for (cut.row_blocks = fewest_row_blocks; cut.row_blocks <= most_row_blocks; ++cut.row_blocks) {
      if (duration(cut) < duration(plan)) plan = cut;
    }
    if (!may_split_panels || cut.column_unit % (2 * lanes) != 0) return;
    cut.column_unit /= 2;
  }
}

/// Each tile starts its streams afresh, and the memory takes a while to get up to speed. Returns
/// false if the panels are too few to share evenly.
bool cut_into_long_streams(const Product& product, ProductPlan& plan) {
  constexpr Index least_tile_bytes = 256 * kib;
  const Index workers = plan.needs.workers;
  const Index column_units = ceil_div(product.columns, plan.column_unit);
  if (column_units < enough_tiles * workers) return false;
  const Index each = smaller(plenty_of_tiles, product.packed.bytes() / workers / least_tile_bytes);
  plan.column_blocks =
      smaller(column_units, round_up(larger(plan.column_blocks, each * workers), workers));
  return true;
}

}  // namespace

void share_among_workers(const Product& product, Index repeats, ProductPlan& plan) {
  if (plan.needs.workers == 1) return;
  if (plan.streams_weights(product.rows) && cut_into_long_streams(product, plan)) return;
  const Index fewest_row_blocks = plan.row_blocks;
  halve_tiles(product, repeats, plan);
  if (!keeps_busy(repeats * plan.tiles(), plan.needs.workers)) {
    even_out(product, repeats, fewest_row_blocks, plan);
  }
}

}  // namespace treadle
