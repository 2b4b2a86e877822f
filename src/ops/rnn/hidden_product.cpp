#include "ops/rnn/hidden_product.hpp"

namespace treadle {
namespace {

/// More bands would spare more reading, and cost each sum more calls and each step more meetings.
Index band_units(const RnnModel& model) {
  // A projection needs all the units before it yields any of the state.
  // Nor is a row's scale known before all of it is.
  if (model.projects() || model.hidden_layer.kernel().is_integer() || model.hidden < 256)
    return model.hidden;
  return round_up(model.hidden / 4, 128);
}

/// Some columns of one band.
class BandColumns {
 public:
  BandColumns(const HiddenProduct::Operands& operands, const ProductPlan& plan,
              const Worker& worker, Range band, Range columns)
      : whole_(operands.product),
        spare_(operands.spare),
        plan_(plan),
        worker_(worker),
        band_(band),
        columns_(columns) {}

  void multiply(const Matrix& state, Range rows) const {
    const Matrix& sums = whole_.output;
    const bool below_is_longer = below().size() > above().size();
    const Range shorter = below_is_longer ? above() : below();
    multiply_part(state, rows, below_is_longer ? below() : above(), sums);
    // The kernel adds a residual to its first chain, which is the same only if there is no other.
    if (shorter.size() > plan_.depth_block) {
      multiply_part(state, rows, shorter, spare_);
      add_spare(rows);
    } else if (shorter.size() > 0) {
      multiply_part(state, rows, shorter, sums, sums);
    }
    multiply_part(state, rows, band_, sums, sums);
  }

  /// The output keeps the sums from below for the next step, and the spare those from above.
  void multiply_paired(Index step, Range rows) const {
    const Range both{0, 2 * rows.size()};
    const Matrix& sums = whole_.output;
    if (step % 2 == 0 && below().size() > 0) multiply_part(whole_.a, both, below(), sums);
    if ((step % 2 != 0 || step == 0) && above().size() > 0) {
      multiply_part(whole_.a, step == 0 ? rows : both, above(), spare_);
    }
    if (below().size() > 0 && above().size() > 0) add_spare(rows);
    multiply_part(whole_.a, rows, band_, sums, below().size() > 0 ? sums : spare_);
  }

 private:
  Range below() const { return {0, band_.begin}; }
  Range above() const { return {band_.end, whole_.depth}; }

  /// sums = state[depth] * weights[depth] + residual, and the bias if the depth is the band.
  void multiply_part(const Matrix& state, Range rows, Range depth, const Matrix& sums,
                     const Matrix& residual = {}) const {
    const Product part{.rows = rows.end,
                       .columns = whole_.columns,
                       .depth = depth.size(),
                       .math = whole_.math,
                       .a = state.from(0, depth.begin),
                       .packed = whole_.packed.from(depth.begin, 0),
                       .bias = depth.begin == band_.begin ? whole_.bias : Matrix{},
                       .residual = residual,
                       .output = sums};
    run_product_block(part, plan_, rows, columns_, worker_.own_scratch());
  }

  void add_spare(Range rows) const {
    add_block(*plan_.kernels, rows.size(), columns_.size(), spare_.from(rows.begin, columns_.begin),
              whole_.output.from(rows.begin, columns_.begin));
  }

  const Product& whole_;
  const Matrix& spare_;
  const ProductPlan& plan_;
  const Worker& worker_;
  Range band_;
  Range columns_;
};

}  // namespace

HiddenProduct::HiddenProduct(const RnnModel& model, const Operands& first, const Operands& second,
                             const Options& options)
    : operands_{&first, &second},
      batch_size_(first.product.rows),
      units_(model.hidden),
      pairs_(first.product.packed && band_units(model) < units_ && options.steps > 2 &&
             batch_size_ <= most_paired_rows),
      band_units_(pairs_ || options.fixed_order ? band_units(model) : units_),
      starts_from_zeros_(options.starts_from_zeros),
      step_(model.kernels, planned(first.product), planned(second.product), units_, model.gates) {
  // Each band ends in a meeting, which the reading that a worker is spared has to repay.
  constexpr Index least_tile_bytes = 192 * kib;
  const Index band_bytes = model.hidden_layer.bytes() / ceil_div(units_, band_units_);
  most_pairing_workers_ =
      larger(1, smaller(band_bytes / least_tile_bytes, band_units_ / step_.unit()));
}

Product HiddenProduct::planned(const Product& product) const {
  Product largest = product;
  if (band_units_ < units_) largest.residual = product.output;
  if (pairs_) largest.rows *= 2;
  return largest;
}

Matrix HiddenProduct::multiply(const Chain& chain, Index direction, Index step, Range ranks,
                               Range units) const {
  const Operands& operands = *operands_[direction];
  const Product& whole = operands.product;
  const Matrix state = whole.a.from(step % 2 * batch_size_, 0);
  Matrix sums = whole.output.from(ranks.begin, step_.columns(units).begin);
  if (step == 0 && starts_from_zeros_) {
    // All rows are alike. One is still multiplied, since zero times infinity is not zero.
    ranks.end = ranks.begin + 1;
    sums.row_stride = 0;
  }
  if (band_units_ == units_) {
    step_.multiply(direction, applied(whole, whole.rows, state, whole.output), ranks, units,
                   chain.worker);
    return sums;
  }
  const ProductPlan& plan = step_.plan(direction);
  for (Index unit = units.begin; unit < units.end; unit = band_of(unit).end) {
    const Range band = band_of(unit);
    const Range columns = step_.columns({unit, smaller(band.end, units.end)});
    // Each part fetches ahead for the next columns, so those must follow soon.
    for (Index column = columns.begin; column < columns.end; column += plan.column_step) {
      BandColumns(operands, plan, chain.worker, band,
                  {column, smaller(column + plan.column_step, columns.end)})
          .multiply(state, ranks);
    }
  }
  return sums;
}

Matrix HiddenProduct::multiply_paired(const Chain& chain, Index direction, Index step,
                                      Range units) const {
  const Operands& operands = *operands_[direction];
  const Range rows{step % 2 * batch_size_, (step % 2 + 1) * batch_size_};
  const Range columns = step_.columns(units);
  BandColumns(operands, step_.plan(direction), chain.worker, band_of(units.begin), columns)
      .multiply_paired(step, rows);
  return operands.product.output.from(rows.begin, columns.begin);
}

}  // namespace treadle
