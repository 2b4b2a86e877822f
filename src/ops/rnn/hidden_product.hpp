// The forward product of the hidden state and its weights.
//
// With few rows, a step takes as long as reading the weights, so two steps share one reading. The
// units fall into bands. A step that goes up through them knows, at each band, the old and the new
// state of all the units below it. So one product by those weights serves this step and the next.
// The next step goes down, and does the same with the units above. Only a band's weights for its
// own units are read at every step.
//
// Hence a sum is (own band + bias) + (below + above). On the caller's packed weights it is so even
// where steps are not paired, since a sequence must not depend on its batch.
#pragma once

#include "ops/rnn/operator.hpp"
#include "ops/rnn/step_product.hpp"

namespace treadle {

class HiddenProduct {
 public:
  /// Of one direction. The product has the whole batch as rows. Its A is the state that even steps
  /// read, and the rows of the odd steps' state follow.
  struct Operands {
    Product product;
    Matrix spare;  ///< Like the product's output. Both have `sums_rows`.
  };

  struct Options {
    Index steps;
    bool starts_from_zeros;
    bool fixed_order;  ///< Of the sums, whatever the batch and the steps.
  };

  static Index sums_rows(Index batch_size) {
    return batch_size + smaller(batch_size, most_paired_rows);
  }

  /// The second direction may be empty.
  HiddenProduct(const RnnModel& model, const Operands& first, const Operands& second,
                const Options& options);

  bool interleaved() const { return step_.interleaved(); }

  /// Calls `body(direction, ranks, units, sums)` on blocks of the chain's first `active` ranks,
  /// which must write their new state. Steps come in order.
  template <class Body>
  void for_blocks(const Chain& chain, Index step, Index active, const Body& body) const {
    const Index workers = chain.workers_per_direction();
    if (!pairs_ || workers > most_pairing_workers_) {
      step_.for_blocks(chain, step, active, [&](Index direction, Range ranks, Range units) {
        body(direction, ranks, units, multiply(chain, direction, step, ranks, units));
      });
      return;
    }
    const Index bands = ceil_div(units_, band_units_);
    for (Index i = 0; i < bands; ++i) {
      const Range band = band_of((step % 2 == 0 ? i : bands - 1 - i) * band_units_);
      const Index parts = smaller(workers, ceil_div(band.size(), step_.unit()));
      chain.worker.phase(chain.directions.size() * parts, [&](Index tile) {
        const Index direction = chain.directions.begin + tile / parts;
        const Range part = even_part(band.size(), parts, tile % parts, step_.unit());
        const Range units{band.begin + part.begin, band.begin + part.end};
        body(direction, Range{0, active}, units, multiply_paired(chain, direction, step, units));
      });
    }
  }

 private:
  static constexpr Index most_paired_rows = 2;  // More are bound by multiply-adds.

  Range band_of(Index unit) const {
    const Index first = round_down(unit, band_units_);
    return {first, smaller(first + band_units_, units_)};
  }

  /// Both return the block's sums.
  Matrix multiply(const Chain& chain, Index direction, Index step, Range ranks, Range units) const;
  Matrix multiply_paired(const Chain& chain, Index direction, Index step, Range units) const;

  /// The most that a part of the product asks of the plan.
  Product planned(const Product& product) const;

  const Operands* operands_[2];
  Index batch_size_;
  Index units_;
  bool pairs_;
  Index band_units_;
  bool starts_from_zeros_;
  StepProduct step_;
  Index most_pairing_workers_ = 1;
};

}  // namespace treadle
