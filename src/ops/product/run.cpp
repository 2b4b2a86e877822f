#include "ops/lookahead.hpp"
#include "ops/product/product.hpp"

namespace treadle {
namespace {

using Reading = ProductPlan::Reading;

void finish(const ProductPlan& plan, const Product& product, const Matrix& sums, Range rows,
            Range columns) {
  plan.kernels->finish(
      {.rows = rows.size(),
       .columns = columns.size(),
       .values = sums,
       .residual = plan.adds_residual ? Matrix{} : product.residual.from(rows.begin, columns.begin),
       .preactivation = product.preactivation.from(rows.begin, columns.begin),
       .output = product.output.from(rows.begin, columns.begin),
       .activation = product.activation});
}

/// One tile of the output. Each block of A meets all the tile's columns, a step at a time, and the
/// next block of B is fetched meanwhile.
class Tile {
 public:
  Tile(const Product& product, const ProductPlan& plan, Index tile, std::byte* scratch)
      : Tile(product, plan,
             even_part(product.rows, plan.row_blocks, tile / plan.column_blocks,
                       plan.kernel->tile_rows),
             even_part(product.columns, plan.column_blocks, tile % plan.column_blocks,
                       plan.column_unit),
             scratch) {}

  Tile(const Product& product, const ProductPlan& plan, Range rows, Range columns,
       std::byte* scratch)
      : product_(product),
        plan_(plan),
        kernel_(*plan.kernel),
        scratch_(scratch),
        rows_(rows),
        columns_(columns),
        rounds_(product.math == Math::bf16) {}

  Stretch first_weights() const {
    constexpr Index most_bytes = 256 * kib;
    Stretch b = b_stretch(
        depth_from(0), {columns_.begin, smaller(columns_.end, columns_.begin + plan_.column_step)});
    b.runs = smaller(b.runs, most_bytes / larger(1, b.run_bytes));
    return b;
  }

  void run(const Stretch& then = {}) const {
    const float* bias = tile_bias();
    Index k = 0;
    do {
      const Range depth = depth_from(k);
      const Matrix a_block = product_.a.from(rows_.begin, k);
      const Panels a = plan_.stages_a ? stage_a(kernel_, a_block, rows_.size(), depth.size(),
                                                rounds_, scratch_ + plan_.a_offset)
                                      : a_in_place(kernel_, a_block);
      for (Range step = step_from(columns_.begin); step.size() > 0; step = step_from(step.end)) {
        const bool is_last = depth.end == product_.depth && step.end == columns_.end;
        multiply(a, depth, step, bias == nullptr ? nullptr : bias + (step.begin - columns_.begin),
                 is_last && then.runs > 0
                     ? look_ahead(kernel_.turns(rows_.size(), step.size(), depth.size()), {then})
                     : lookahead(depth, step));
      }
      k = depth.end;
    } while (k < product_.depth);
  }

 private:
  Range depth_from(Index k) const {
    const Index first_staged = product_.depth - plan_.staged_depth;
    const Index end = k < first_staged ? first_staged : product_.depth;
    return {k, smaller(k + plan_.depth_block, end)};
  }

  Range step_from(Index column) const {
    return {column, smaller(column + plan_.column_step, columns_.end)};
  }

  const float* tile_bias() const {
    const Matrix bias = product_.bias.from(0, columns_.begin);
    if (!bias || bias.has_f32_rows()) return bias.floats();
    const Matrix copy = f32_rows(scratch_ + plan_.bias_offset, 0);
    plan_.kernels->finish({.rows = 1, .columns = columns_.size(), .values = bias, .output = copy});
    return copy.floats();
  }

  /// The kernel loads whole vectors, so the last one of a block may reach past its columns.
  bool ends_inside_b(Range depth, Range step) const {
    const Index past = step.begin + round_up(step.size(), plan_.kernels->lanes) - product_.columns;
    return past <= larger(0, (product_.depth - depth.end) * product_.b.row_stride);
  }

  Panels b_block(Range depth, Range step) const {
    if (product_.packed != nullptr && plan_.reading != Reading::widened) {
      return product_.packed->at(product_.b.data, depth.begin, step.begin);
    }
    const int lanes = plan_.kernels->lanes;
    const Matrix plain = product_.b.from(depth.begin, step.begin);
    if (plan_.reading == Reading::dot ||
        (plan_.reading == Reading::in_place && ends_inside_b(depth, step))) {
      return b_in_place(kernel_, plain);
    }
    std::byte* staged = scratch_ + plan_.b_offset;
    if (plan_.reading == Reading::turned) {
      const Matrix columns = f32_rows(staged, round_up(depth.size(), lanes));
      plan_.kernels->finish({.rows = step.size(),
                             .columns = depth.size(),
                             .values = plain.transposed(),
                             .output = columns,
                             .round_to_bf16 = rounds_});
      return b_in_place(kernel_, columns.transposed());
    }
    const PanelFormat format(kernel_, lanes, depth.size(), step.size());
    if (plan_.reading == Reading::widened) {
      for (Index column = 0; column < step.size(); column += kernel_.b.width) {
        const Panels panel = product_.packed->at(product_.b.data, depth.begin, step.begin + column);
        const Matrix halves{panel.data, DataType::bf16, panel.group_bytes / 2, 1};
        format.pack(staged, halves, {column, smaller(column + kernel_.b.width, step.size())},
                    false);
      }
    } else {
      format.pack(staged, plain, {0, step.size()}, rounds_);
    }
    return format.at(staged);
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

  Stretch b_stretch(Range depth, Range columns) const {
    if (product_.packed == nullptr) {
      return stretch_of(product_.b.from(depth.begin, columns.begin), depth.size(), columns.size());
    }
    const Panels b = product_.packed->at(product_.b.data, depth.begin, columns.begin);
    return {b.data, ceil_div(columns.size(), kernel_.b.width),
            ceil_div(depth.size(), kernel_.b.group) * b.group_bytes, b.panel_bytes};
  }

  /// One row tile reads B just once. The hardware keeps up with the several panels of a low tile,
  /// but not with a single one from beyond L2.
  Lookahead lead_stream() const {
    constexpr Index cached_bytes = 2048 * kib;
    const Index b_bytes = product_.depth * product_.columns * element_bytes(kernel_.b.type);
    Lookahead ahead;
    ahead.leads_b = b_bytes > cached_bytes;
    return ahead;
  }

  /// The next step's B and, of a product too large for L2, its output and a share of the next A.
  Lookahead lookahead(Range depth, Range step) const {
    if (is_dot(kernel_) || depth.size() == 0) return {};
    if (plan_.reading == Reading::packed && rows_.size() <= kernel_.tile_rows) {
      return lead_stream();
    }
    const Block next_a = after(depth);
    const Block next =
        step.end == columns_.end
            ? next_a
            : Block{rows_, depth, {step.end, smaller(columns_.end, step.end + plan_.column_step)}};
    if (next.rows.size() == 0) return {};
    const Index turns = kernel_.turns(rows_.size(), step.size(), depth.size());
    const bool same_b = next.columns.begin == step.begin && next.depth.begin == depth.begin;
    const Stretch b = same_b ? Stretch{} : b_stretch(next.depth, next.columns);
    if (!plan_.streams_rows) return look_ahead(turns, {b});

    const Stretch a = stretch_of(product_.a.from(next_a.rows.begin, next_a.depth.begin),
                                 next_a.rows.size(), next_a.depth.size());
    const Index steps = ceil_div(columns_.size(), plan_.column_step);
    const bool writes =
        plan_.sums_in_output ? next.depth.begin == 0 : next.depth.end == product_.depth;
    const Matrix output =
        writes ? product_.output.from(next.rows.begin, next.columns.begin) : Matrix{};
    return look_ahead(turns,
                      {b, part_of(a, steps, (step.begin - columns_.begin) / plan_.column_step),
                       stretch_of(output, next.rows.size(), next.columns.size())});
  }

  Matrix sums_at(Index row, Index column) const {
    if (plan_.sums_in_output) return product_.output.from(row, column);
    const Matrix sums = f32_rows(scratch_ + plan_.sums_offset, plan_.sums_stride);
    const bool kept = plan_.depth_block < product_.depth;
    return kept ? sums.from(row - rows_.begin, column - columns_.begin) : sums;
  }

  void multiply(const Panels& a, Range depth, Range step, const float* bias,
                Lookahead ahead) const {
    const Panels b = b_block(depth, step);
    const bool finishes = plan_.has_epilogue && depth.end == product_.depth;
    const Matrix residual = plan_.adds_residual ? product_.residual : Matrix{};
    for (Index row = rows_.begin, rows = 0; row < rows_.end; row += rows) {
      rows = rows_.end - row;
      if (finishes && rows >= plan_.strip_rows + kernel_.tile_rows) rows = plan_.strip_rows;
      const Matrix sums = sums_at(row, step.begin);
      kernel_.contract({.rows = rows,
                        .columns = step.size(),
                        .depth = depth.size(),
                        .a = rows_from(kernel_, a, row - rows_.begin),
                        .b = b,
                        .sums = sums.floats(),
                        .sums_stride = sums.row_stride,
                        .bias = bias,
                        .residual = residual.from(row, step.begin).floats(),
                        .residual_stride = residual.row_stride,
                        .accumulate = depth.begin > 0,
                        .bounds = depth.end == product_.depth ? plan_.bounds : Bounds{},
                        .lookahead = &ahead});
      if (finishes) finish(plan_, product_, sums, {row, row + rows}, step);
    }
  }

  const Product& product_;
  const ProductPlan& plan_;
  const ContractionKernel& kernel_;
  std::byte* scratch_;
  Range rows_;
  Range columns_;
  bool rounds_;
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
      plan.kernels->finish({.rows = 1,
                            .columns = rows.size() * product.columns,
                            .values = partial(slice).from(rows.begin, 0),
                            .residual = total,
                            .output = total});
    }
    finish(plan, product, total, rows, {0, product.columns});
  });
}

}  // namespace

void run_product_tile(const Product& product, const ProductPlan& plan, Index tile,
                      std::byte* scratch, const Stretch& then) {
  if (plan.transposed) {
    Tile(transposed(product), plan, tile, scratch).run(then);
  } else {
    Tile(product, plan, tile, scratch).run(then);
  }
}

Stretch first_weights(const Product& product, const ProductPlan& plan, Index tile) {
  if (product.packed == nullptr || tile >= plan.tiles()) return {};
  return Tile(product, plan, tile, nullptr).first_weights();
}

void run_product_block(const Product& product, const ProductPlan& plan, Range rows, Range columns,
                       std::byte* scratch) {
  for (Index row = rows.begin; row < rows.end; row += plan.tile_rows) {
    for (Index column = columns.begin; column < columns.end; column += plan.tile_columns) {
      Tile(product, plan, {row, smaller(row + plan.tile_rows, rows.end)},
           {column, smaller(column + plan.tile_columns, columns.end)}, scratch)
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
  const Index last = worker.own_stripe(plan.tiles()).end - 1;
  worker.phase(plan.tiles(), [&](Index tile) {
    run_product_tile(product, plan, tile, worker.own_scratch(),
                     tile == last ? worker.upcoming : Stretch{});
  });
}

}  // namespace treadle
