#include "ops/epilogue.hpp"
#include "ops/integer/integer_product.hpp"
#include "ops/prefetch.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/product.hpp"

namespace treadle {
namespace {

void finish_block(const ProductPlan& plan, const Product& product, const Matrix& sums, Range rows,
                  Range columns) {
  finish(
      *plan.kernels,
      {.rows = rows.size(),
       .columns = columns.size(),
       .values = sums,
       .residual = plan.adds_residual ? Matrix{} : product.residual.from(rows.begin, columns.begin),
       .preactivation = product.preactivation.from(rows.begin, columns.begin),
       .output = product.output.from(rows.begin, columns.begin),
       .activation = product.activation,
       .differentiates = product.differentiates});
}

/// One tile of the output. Each block of A meets all the tile's columns, a step at a time, and the
/// next block of B is fetched meanwhile.
class Tile {
 public:
  Tile(const Product& product, const ProductPlan& plan, Index tile, std::byte* scratch)
      : Tile(product, plan, rows_of_tile(product, plan, tile), columns_of_tile(product, plan, tile),
             scratch) {}

  Tile(const Product& product, const ProductPlan& plan, Range rows, Range columns,
       std::byte* scratch)
      : product_(product),
        plan_(plan),
        kernel_(*plan.kernel),
        a_stage_(kernel_, rounding_of(product.math)),
        scratch_(scratch),
        rows_(rows),
        columns_(columns) {}

  PrefetchRange first_weights() const {
    constexpr Index most_bytes = 256 * kib;
    PrefetchRange b = b_range(
        depth_from(0), {columns_.begin, smaller(columns_.end, columns_.begin + plan_.column_step)});
    b.runs = smaller(b.runs, most_bytes / larger(1, b.run_bytes));
    return b;
  }

  void run(const PrefetchRange& then = {}) const {
    const float* bias = tile_bias();
    Index k = 0;
    do {
      const Range depth = depth_from(k);
      const Panels a = a_block(depth);
      for (Range step = step_from(columns_.begin); step.size() > 0; step = step_from(step.end)) {
        const bool is_last = depth.end == product_.depth && step.end == columns_.end;
        Prefetcher prefetcher = is_last && then.runs > 0 && !plan_.streams_weights(rows_.size())
                                    ? make_prefetcher(slots_in(depth, step), {then})
                                    : prefetcher_for(depth, step);
        multiply(a, depth, step, bias == nullptr ? nullptr : bias + (step.begin - columns_.begin),
                 prefetcher);
      }
      k = depth.end;
    } while (k < product_.depth);
  }

 private:
  Range depth_from(Index k) const {
    const Index first_staged = product_.depth - (product_.b_is_followed ? 0 : plan_.staged_depth);
    const Index end = k < first_staged ? first_staged : product_.depth;
    return {k, smaller(k + plan_.depth_block, end)};
  }

  Range step_from(Index column) const {
    return {column, smaller(column + plan_.column_step, columns_.end)};
  }

  Index slots_in(Range depth, Range step) const {
    return kernel_.prefetch_slots(rows_.size(), step.size(), depth.size());
  }

  const float* tile_bias() const {
    const Matrix bias = product_.bias.from(0, columns_.begin);
    if (!bias || bias.has_f32_rows()) return bias.floats();
    const Matrix copy = f32_rows(scratch_ + plan_.bias_offset, 0);
    plan_.kernels->convert({1, columns_.size(), bias, copy});
    return copy.floats();
  }

  /// The kernel loads whole vectors, so the last one of a block may reach past its columns.
  bool ends_inside_b(Range depth, Range step) const {
    if (product_.b_is_followed) return true;
    const Index past = step.begin + round_up(step.size(), kernel_.lanes) - product_.columns;
    return past <= larger(0, (product_.depth - depth.end) * product_.b.row_stride);
  }

  Panels a_block(Range depth) const {
    if (!plan_.stages_a) return a_stage_.in_place(product_.a.from(rows_.begin, depth.begin));
    return a_stage_.convert(product_.a.from(rows_.begin, depth.begin), rows_.size(), depth.size(),
                            scratch_ + plan_.a_offset);
  }

  Panels b_block(Range depth, Range step) const {
    if (plan_.b_access == BAccess::packed) {
      return product_.packed.from(depth.begin, step.begin).panels();
    }
    if (plan_.b_access == BAccess::in_place && (kernel_.is_dot() || ends_inside_b(depth, step))) {
      return b_in_place(kernel_, product_.b.from(depth.begin, step.begin));
    }
    return copy_b_block(depth, step);
  }

  /// Out of line, so that a small product does not pay for its variables.
  [[gnu::noinline]] Panels copy_b_block(Range depth, Range step) const {
    std::byte* const copy = scratch_ + plan_.b_offset;
    const PackedMatrix staged = PackedMatrix(kernel_, depth.size(), step.size()).placed_at(copy);
    if (plan_.b_access == BAccess::widened) {
      staged.repack(product_.packed.from(depth.begin, step.begin), depth.size(), step.size());
    } else {
      staged.pack(product_.b.from(depth.begin, step.begin), depth.size(), step.size(),
                  a_stage_.rounding());
    }
    return staged.panels();
  }

  struct Block {
    Range rows;
    Range depth;
    Range columns;
  };

  /// What follows this block of A, with its first step: in this tile, or at the start of the next.
  Block after(Range depth) const {
    const auto first_step = [&](Index column) {
      return Range{column,
                   smaller(product_.columns, column + smaller(plan_.column_step, columns_.size()))};
    };
    if (depth.end < product_.depth)
      return {rows_, depth_from(depth.end), first_step(columns_.begin)};
    if (columns_.end < product_.columns) return {rows_, depth_from(0), first_step(columns_.end)};
    return {{rows_.end, smaller(product_.rows, rows_.end + rows_.size())},
            depth_from(0),
            first_step(0)};
  }

  PrefetchRange b_range(Range depth, Range columns) const {
    if (product_.packed) {
      return product_.packed.from(depth.begin, columns.begin).range(depth.size(), columns.size());
    }
    return range_of(product_.b.from(depth.begin, columns.begin), depth.size(), columns.size());
  }

  /// One row tile reads B just once. The hardware keeps up with the several panels of a low tile,
  /// but not with a single one from beyond L2.
  Prefetcher stream_prefetcher() const {
    constexpr Index cached_bytes = 2048 * kib;
    const Index b_bytes = product_.depth * product_.columns * element_bytes(kernel_.b.type);
    Prefetcher prefetcher;
    prefetcher.stream_b = b_bytes > cached_bytes || is_integer(kernel_.b.type);
    return prefetcher;
  }

  /// The next step's B and, of a product too large for L2, a share of the next A, the output,
  /// and the residual or the preactivation.
  Prefetcher prefetcher_for(Range depth, Range step) const {
    if (kernel_.is_dot() || depth.size() == 0) return {};
    if (plan_.b_access == BAccess::packed && rows_.size() <= kernel_.tile_rows) {
      return stream_prefetcher();
    }
    if (!plan_.prefetches_b && !plan_.streams_rows) return {};
    const Block next_a = after(depth);
    const Block next =
        step.end == columns_.end
            ? next_a
            : Block{rows_, depth, {step.end, smaller(columns_.end, step.end + plan_.column_step)}};
    if (next.rows.size() == 0) return {};
    const Index slots = slots_in(depth, step);
    const bool same_b = next.columns.begin == step.begin && next.depth.begin == depth.begin;
    const PrefetchRange b =
        same_b || !plan_.prefetches_b ? PrefetchRange{} : b_range(next.depth, next.columns);
    if (!plan_.streams_rows) return make_prefetcher(slots, {b});

    const PrefetchRange a = range_of(product_.a.from(next_a.rows.begin, next_a.depth.begin),
                                     next_a.rows.size(), next_a.depth.size());
    const Index steps = ceil_div(columns_.size(), plan_.column_step);
    const auto in_next = [&](const Matrix& matrix, bool comes_first) {
      const bool is_due = comes_first ? next.depth.begin == 0 : next.depth.end == product_.depth;
      return range_of(is_due ? matrix.from(next.rows.begin, next.columns.begin) : Matrix{},
                      next.rows.size(), next.columns.size());
    };
    const bool has_own_residual =
        product_.residual && product_.residual.data != product_.output.data;
    return make_prefetcher(slots,
                           {b, part_of(a, steps, (step.begin - columns_.begin) / plan_.column_step),
                            in_next(product_.output, plan_.sums_in_output),
                            has_own_residual ? in_next(product_.residual, plan_.adds_residual)
                                             : in_next(product_.preactivation, false)});
  }

  Matrix sums_at(Index row, Index column) const {
    if (plan_.sums_in_output) return product_.output.from(row, column);
    const Matrix sums = f32_rows(scratch_ + plan_.sums_offset, plan_.sums_stride);
    const bool kept = plan_.cuts_depth(product_.depth);
    return kept ? sums.from(row - rows_.begin, column - columns_.begin) : sums;
  }

  void multiply(const Panels& a, Range depth, Range step, const float* bias,
                Prefetcher& prefetcher) const {
    const Panels b = b_block(depth, step);
    const bool finishes = plan_.has_epilogue && depth.end == product_.depth;
    const Matrix& residual = product_.residual;
    for (Index row = rows_.begin, rows = 0; row < rows_.end; row += rows) {
      rows = rows_.end - row;
      if (finishes && rows >= plan_.strip_rows + kernel_.tile_rows) rows = plan_.strip_rows;
      const Matrix sums = sums_at(row, step.begin);
      kernel_.contract(
          {.rows = rows,
           .columns = step.size(),
           .depth = depth.size(),
           .a = a_stage_.from_row(a, row - rows_.begin),
           .b = b,
           .sums = sums.floats(),
           .sums_stride = sums.row_stride,
           .bias = bias,
           .residual = plan_.adds_residual ? residual.from(row, step.begin).floats() : nullptr,
           .residual_stride = residual.row_stride,
           .accumulate = depth.begin > 0,
           .bounds = depth.end == product_.depth ? plan_.bounds : Bounds{},
           .prefetcher = &prefetcher});
      if (finishes) finish_block(plan_, product_, sums, {row, row + rows}, step);
    }
  }

  const Product& product_;
  const ProductPlan& plan_;
  const ContractionKernel& kernel_;
  AStage a_stage_;
  std::byte* scratch_;
  Range rows_;
  Range columns_;
};

void run_in_slices(Worker& worker, const Product& product, const ProductPlan& plan,
                   std::byte* shared) {
  const auto partial = [&](Index slice) {
    return f32_rows(shared, product.columns).from(slice * product.rows, 0);
  };
  worker.phase(plan.slices * plan.tiles(), [&](Index tile) {
    const Index slice = tile / plan.tiles();
    const Range depth = even_part(product.depth, plan.slices, slice, 32);
    const Product part{.rows = product.rows,
                       .columns = product.columns,
                       .depth = depth.size(),
                       .math = product.math,
                       .a = product.a.from(0, depth.begin),
                       .b = product.b.from(depth.begin, 0),
                       .bias = slice == 0 ? product.bias : Matrix{},
                       .output = partial(slice)};
    Tile(part, plan, tile % plan.tiles(), worker.own_scratch()).run();
  });
  const Index parts = smaller(product.rows, plan.needs.workers);
  worker.phase(parts, [&](Index part) {
    const Range rows = even_part(product.rows, parts, part);
    const Matrix total = partial(0).from(rows.begin, 0);
    for (Index slice = 1; slice < plan.slices; ++slice) {
      finish(*plan.kernels, {.rows = 1,
                             .columns = rows.size() * product.columns,
                             .values = partial(slice).from(rows.begin, 0),
                             .residual = total,
                             .output = total});
    }
    finish_block(plan, product, total, rows, {0, product.columns});
  });
}

void run_tiles(Worker& worker, const Product& product, const ProductPlan& plan) {
  const Index last = worker.own_stripe(plan.tiles()).end - 1;
  worker.phase(plan.tiles(), [&](Index tile) {
    run_product_tile(product, plan, tile, worker.own_scratch(),
                     tile == last ? worker.upcoming : PrefetchRange{});
  });
}

}  // namespace

void run_product_tile(const Product& product, const ProductPlan& plan, Index tile,
                      std::byte* scratch, const PrefetchRange& then) {
  if (product.is_integer()) {
    run_integer_block(product, plan, rows_of_tile(product, plan, tile),
                      columns_of_tile(product, plan, tile), scratch, then);
  } else if (plan.transposed) {
    Tile(transposed(product), plan, tile, scratch).run(then);
  } else {
    Tile(product, plan, tile, scratch).run(then);
  }
}

PrefetchRange first_weights(const Product& product, const ProductPlan& plan, Index tile) {
  if (!product.packed || tile >= plan.tiles()) return {};
  if (product.is_integer()) {
    return first_integer_weights(product, plan, columns_of_tile(product, plan, tile));
  }
  return Tile(product, plan, tile, nullptr).first_weights();
}

void run_product_block(const Product& product, const ProductPlan& plan, Range rows, Range columns,
                       std::byte* scratch) {
  for (Index row = rows.begin; row < rows.end; row += plan.tile_rows) {
    const Range block{row, smaller(row + plan.tile_rows, rows.end)};
    if (product.is_integer()) {
      run_integer_block(product, plan, block, columns, scratch);
      continue;
    }
    for (Index column = columns.begin; column < columns.end; column += plan.tile_columns) {
      Tile(product, plan, block, {column, smaller(column + plan.tile_columns, columns.end)},
           scratch)
          .run();
    }
  }
}

void run_product(Worker& worker, const Product& product, const ProductPlan& plan,
                 std::byte* shared) {
  if (plan.slices > 1) {
    run_in_slices(worker, plan.transposed ? transposed(product) : product, plan, shared);
    return;
  }
  if (!plan.rounds_first) return run_tiles(worker, product, plan);
  const RowRounder rounder(*plan.kernels, product.depth);
  Product rounded = product;
  rounded.a = rounder.layout().at(shared);
  rounded.has_rounded_rows = true;
  round_in_parallel(worker, rounder, product.rows, product.a, rounded.a);
  run_tiles(worker, rounded, plan);
}

}  // namespace treadle
