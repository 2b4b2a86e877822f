#include <algorithm>
#include <numeric>

#include "ops/epilogue.hpp"
#include "ops/integer/integer_product.hpp"
#include "ops/prefetch.hpp"

namespace treadle {
namespace {

template <class Integer>
std::int32_t sum_of(const std::byte* first, Index count) {
  const auto* values = reinterpret_cast<const Integer*>(first);
  return std::accumulate(values, values + count, std::int32_t{0});
}

std::int32_t row_sum(const Matrix& a, Index row, Range depth) {
  const auto sum = a.type == DataType::u8   ? sum_of<std::uint8_t>
                   : a.type == DataType::s8 ? sum_of<std::int8_t>
                                            : sum_of<std::int16_t>;
  return sum(a.at(row, depth.begin), depth.size());
}

std::int32_t* integers_at(const Matrix& sums, Index row) {
  return reinterpret_cast<std::int32_t*>(sums.at(row, 0));
}

class IntegerTile {
 public:
  IntegerTile(const Product& product, const ProductPlan& plan, Range rows, Range columns,
              std::byte* scratch)
      : product_(product),
        plan_(plan),
        kernel_(*plan.kernel),
        lists_(product.lists),
        scratch_(scratch),
        rows_(rows),
        columns_(columns) {}

  void run(const PrefetchRange& then) {
    stage_a();
    for (Range step = step_from(columns_.begin); step.size() > 0; step = step_from(step.end)) {
      const bool has_zero_points =
          lists_.zero_points != nullptr &&
          std::any_of(lists_.zero_points + step.begin, lists_.zero_points + step.end,
                      [](std::int8_t zero_point) { return zero_point != 0; });
      Index k = 0;
      do {
        const Range depth = depth_from(k);
        const bool starts_slice = k % exact_depth == 0;
        if (starts_slice && has_zero_points) start_from_zero_points(k, step);
        Prefetcher prefetcher = prefetcher_for(depth, step, then);
        multiply(depth, step, !starts_slice || has_zero_points, prefetcher);
        k = depth.end;
      } while (k < lists_.depth);
    }
  }

  PrefetchRange first_weights() const {
    PrefetchRange b = b_range(depth_from(0), step_from(columns_.begin));
    b.runs = smaller(b.runs, 256 * kib / larger(1, b.run_bytes));
    return b;
  }

 private:
  Range depth_from(Index k) const { return {k, smaller(k + plan_.depth_block, lists_.depth)}; }
  Range step_from(Index column) const {
    return {column, smaller(column + plan_.column_step, columns_.end)};
  }
  bool is_sliced() const { return lists_.depth > exact_depth; }

  void stage_a() {
    const RoundedRows layout(kernel_.a.type, product_.depth);
    const Matrix source = product_.a.from(rows_.begin, 0);
    a_ = plan_.stages_a ? layout.at(scratch_ + plan_.a_offset) : source;
    if (!is_integer(source.type)) {
      RowRounder(*plan_.kernels, product_.depth).round(rows_.size(), source, a_, scratch_);
    } else if (!product_.has_rounded_rows) {
      if (plan_.stages_a && product_.depth > 0) {
        kernel_.pack_a({rows_.size(), product_.depth, source, a_});
      }
      of_all_rows_ = product_.a_quantization;
      of_all_rows_.zero_point += offset_of(a_.type) - offset_of(source.type);
      row_scales_ = as_bytes(&of_all_rows_);
      return;
    }
    row_scales_ = layout.scales(a_);
    row_scale_bytes_ = a_.row_bytes();
  }

  /// Rows count from the tile's first, here and below.
  const Quantization& quantization_of(Index row) const {
    return *reinterpret_cast<const Quantization*>(row_scales_ + row * row_scale_bytes_);
  }

  Matrix sums_at(Index row, Index column) const {
    if (plan_.sums_in_output) return product_.output.from(rows_.begin + row, column);
    Matrix sums = f32_rows(scratch_ + plan_.sums_offset, plan_.sums_stride);
    if (product_.output.type == DataType::s32) sums.type = DataType::s32;
    // Strips share their place in L1, unless their sums outlive them.
    const bool are_kept = plan_.depth_block < lists_.depth || lists_.zero_points != nullptr;
    return are_kept ? sums.from(row, 0) : sums;
  }

  /// Starts the sums of a slice with what the weights' zero points take from them.
  void start_from_zero_points(Index k, Range step) const {
    const Range slice{k, smaller(k + exact_depth, lists_.depth)};
    for (Index row = 0; row < rows_.size(); ++row) {
      const auto total = static_cast<std::int32_t>(row_sum(a_, row, slice) -
                                                   slice.size() * quantization_of(row).zero_point);
      std::transform(lists_.zero_points + step.begin, lists_.zero_points + step.end,
                     integers_at(sums_at(0, step.begin), row),
                     [total](std::int8_t zero_point) { return -total * zero_point; });
    }
  }

  PrefetchRange b_range(Range depth, Range columns) const {
    return product_.packed.from(depth.begin, columns.begin).range(depth.size(), columns.size());
  }

  Panels b_block(Range depth, Range step) const {
    const PackedMatrix packed = product_.packed.from(depth.begin, step.begin);
    if (!plan_.packs_b()) return packed.panels();
    const PackedMatrix wide =
        PackedMatrix(kernel_, depth.size(), step.size()).placed_at(scratch_ + plan_.b_offset);
    wide.repack(packed, depth.size(), step.size());
    return wide.panels();
  }

  /// The next block of B and, of a product too large for L2, a share of the next rows.
  Prefetcher prefetcher_for(Range depth, Range step, const PrefetchRange& then) const {
    if (plan_.streams_weights(rows_.size())) {
      // One row of tiles keeps the memory busy by itself, so to fetch `then` would gain nothing.
      Prefetcher prefetcher;
      prefetcher.stream_b = true;
      return prefetcher;
    }
    const Index slots = kernel_.prefetch_slots(rows_.size(), step.size(), depth.size());
    const bool ends_step = depth.end == lists_.depth;
    if (ends_step && step.end == columns_.end && then.runs > 0) {
      return make_prefetcher(slots, {then});
    }
    const Range next_rows{rows_.end, smaller(product_.rows, rows_.end + rows_.size())};
    const bool ends_rows = ends_step && step.end == product_.columns;
    if (ends_rows && next_rows.size() == 0) return {};
    const Index column = ends_rows ? 0 : ends_step ? step.end : step.begin;
    const Range next{column, smaller(column + plan_.column_step, product_.columns)};
    const bool same_b = ends_step && next.begin == step.begin && depth.begin == 0;
    const PrefetchRange b =
        same_b ? PrefetchRange{} : b_range(depth_from(ends_step ? 0 : depth.end), next);
    if (!plan_.streams_rows || !ends_step) return make_prefetcher(slots, {b});

    const PrefetchRange a =
        range_of(product_.a.from(next_rows.begin, 0), next_rows.size(), product_.depth);
    const Range written = ends_rows ? next_rows : rows_;
    const Matrix& touched = product_.residual ? product_.residual : product_.output;
    return make_prefetcher(
        slots, {b,
                part_of(a, ceil_div(columns_.size(), plan_.column_step),
                        (step.begin - columns_.begin) / plan_.column_step),
                range_of(touched.from(written.begin, column), written.size(), next.size())});
  }

  void multiply(Range depth, Range step, bool accumulate, Prefetcher& prefetcher) const {
    const bool is_last = depth.end == lists_.depth;
    const bool ends_slice = is_last || depth.end % exact_depth == 0;
    const bool scales = is_last && !is_sliced() && product_.output.type != DataType::s32;
    const bool finishes = is_last && plan_.has_epilogue;
    const Panels b = b_block(depth, step);
    const Index slice = depth.begin / exact_depth;
    for (Index row = 0, rows = 0; row < rows_.size(); row += rows) {
      rows = rows_.size() - row;
      if (finishes && rows >= plan_.strip_rows + kernel_.tile_rows) rows = plan_.strip_rows;
      const Matrix sums = sums_at(row, step.begin);
      const Matrix residual = product_.residual.from(rows_.begin + row, step.begin);
      const Scaling scaling{.rows = ends_slice ? row_scales_ + row * row_scale_bytes_ : nullptr,
                            .row_bytes = row_scale_bytes_,
                            .column_sums = lists_.sums + slice * lists_.slice_stride + step.begin,
                            .column_scales = scales ? lists_.scales + step.begin : nullptr};
      kernel_.contract({.rows = rows,
                        .columns = step.size(),
                        .depth = depth.size(),
                        .a = {a_.at(row, depth.begin), kernel_.a.group_bytes(), a_.row_bytes()},
                        .b = b,
                        .sums = sums.floats(),
                        .sums_stride = sums.row_stride,
                        .bias = scales ? product_.bias.floats() + step.begin : nullptr,
                        .residual = scales && plan_.adds_residual ? residual.floats() : nullptr,
                        .residual_stride = residual.row_stride,
                        .accumulate = accumulate,
                        .bounds = scales ? plan_.bounds : Bounds{},
                        .prefetcher = &prefetcher,
                        .scaling = &scaling});
      if (ends_slice && is_sliced()) add_slice({row, row + rows}, step, slice == 0, is_last);
      if (!finishes) continue;
      finish(*plan_.kernels,
             {.rows = rows,
              .columns = step.size(),
              .values = sums,
              .residual = plan_.adds_residual ? Matrix{} : residual,
              .preactivation = product_.preactivation.from(rows_.begin + row, step.begin),
              .output = product_.output.from(rows_.begin + row, step.begin),
              .activation = plan_.bounds.apply ? Activation{} : product_.activation,
              .quantization = product_.output_quantization});
    }
  }

  /// Adds the sums of a slice to the totals. After the last, it ends those as the kernel would.
  void add_slice(Range rows, Range step, bool is_first, bool is_last) const {
    const Matrix sums = sums_at(0, step.begin);
    for (Index row = rows.begin; row < rows.end; ++row) {
      auto* totals =
          reinterpret_cast<std::int64_t*>(scratch_ + plan_.totals_offset) + row * plan_.sums_stride;
      std::int32_t* integers = integers_at(sums, row);
      for (Index i = 0; i < step.size(); ++i) totals[i] = (is_first ? 0 : totals[i]) + integers[i];
      for (Index i = 0; is_last && i < step.size(); ++i) {
        const float value = static_cast<float>(totals[i]) * lists_.scales[step.begin + i] *
                                quantization_of(row).scale +
                            product_.bias.floats()[step.begin + i];
        integers[i] = sums.type == DataType::s32 ? static_cast<std::int32_t>(totals[i])
                                                 : std::bit_cast<std::int32_t>(value);
      }
    }
  }

  const Product& product_;
  const ProductPlan& plan_;
  const ContractionKernel& kernel_;
  const ColumnLists& lists_;
  std::byte* scratch_;
  Range rows_;
  Range columns_;
  Matrix a_;  ///< The tile's rows, as the kernel reads them.
  Quantization of_all_rows_;
  const std::byte* row_scales_ = nullptr;
  Index row_scale_bytes_ = 0;
};

}  // namespace

void run_integer_block(const Product& product, const ProductPlan& plan, Range rows, Range columns,
                       std::byte* scratch, const PrefetchRange& then) {
  IntegerTile(product, plan, rows, columns, scratch).run(then);
}

PrefetchRange first_integer_weights(const Product& product, const ProductPlan& plan,
                                    Range columns) {
  return IntegerTile(product, plan, {}, columns, nullptr).first_weights();
}

void round_in_parallel(Worker& worker, const RowRounder& rounder, Index rows, const Matrix& source,
                       const Matrix& target) {
  constexpr Index least_tile_bytes = 2 * kib;
  const Index worthwhile = larger(1, rows * target.row_bytes() / least_tile_bytes);
  const Index tiles = smaller(smaller(rows, worthwhile), Index{2} * worker.team_size());
  worker.phase(tiles, [&](Index tile) {
    const Range part = even_part(rows, tiles, tile);
    rounder.round(part.size(), source.from(part.begin, 0), target.from(part.begin, 0),
                  worker.own_scratch());
  });
}

}  // namespace treadle
