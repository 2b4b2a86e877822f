#include "ops/rnn/step_product.hpp"

#include <numeric>

namespace treadle {
namespace {

ProductPlan plan_step(const KernelTable& kernels, Product product) {
  product.b_is_recent = true;  // The step before has read it.
  return plan_blocks(kernels, product);
}

}  // namespace

StepProduct::StepProduct(const KernelTable& kernels, const Product& first, const Product& second,
                         Index units, Index gates)
    : plans_{plan_step(kernels, first), plan_step(kernels, second)},
      units_(units),
      gates_(gates),
      depth_(first.depth),
      interleaved_(first.packed && gates > 1) {
  const Index width = plans_[0].kernel->b.width;
  unit_ = gate_block * width / std::gcd(width, gate_block * (interleaved_ ? gates : 1));
  // A quarter of L2 or so, and wide enough for the tiles of one row.
  constexpr Index swept_bytes = 256 * kib;
  const Index column_bytes = larger(depth_, 1) * element_bytes(plans_[0].kernel->b.type);
  swept_units_ = round_up(ceil_div(larger(swept_bytes / column_bytes, 128), gates), unit_);
}

StepProduct::Grid StepProduct::cut(const Chain& chain, Index rows) const {
  const ProductPlan& plan = plans_[chain.directions.begin];
  const bool few_rows = rows <= 2 * plan.kernel->tile_rows;
  const Index workers = chain.workers_per_direction();
  // Tiles to steal even out a long step. In a short one they would only move weights between
  // caches.
  constexpr Index tile_work = 2048 * kib;
  const Index worthwhile = rows * units_ * gates_ * depth_ / tile_work / workers;
  const Index spare = chain.worker.team_size() == 1 || plan.stages_a ? 1 : smaller(worthwhile, 4);
  const Index tiles = workers * larger(1, spare);
  const Index unit_tiles = smaller(tiles, ceil_div(units_, unit_));
  const Index row_tiles = smaller(tiles / unit_tiles, ceil_div(rows, plan.kernel->tile_rows));
  // With many rows, a block's sums have to stay in L2 for the cell.
  const Index cached_units = round_up(ceil_div(16 * kib, rows * gates_), larger(unit_, 64));
  return {row_tiles, unit_tiles, few_rows ? swept_units_ : cached_units, few_rows};
}

void StepProduct::multiply(Index direction, const Product& product, Range ranks, Range units,
                           const Worker& worker) const {
  if (interleaved_) {
    run_product_block(product, plans_[direction], ranks, columns(units), worker.own_scratch());
    return;
  }
  for (Index first = 0; first < gates_ * units_; first += units_) {
    run_product_block(product, plans_[direction], ranks, {first + units.begin, first + units.end},
                      worker.own_scratch());
  }
}

}  // namespace treadle
