// What the forward and the backward pass share of one worker's view of one layer.
#pragma once

#include "ops/buffers.hpp"
#include "ops/rnn/operator.hpp"
#include "ops/rnn/step_product.hpp"

namespace treadle {

class RnnLayer {
 protected:
  RnnLayer(const RnnModel& model, const Batch& batch, Worker& worker, const Schedule& schedule,
           Index layer)
      : model_(model),
        kernels_(model.kernels),
        batch_(batch),
        worker_(worker),
        schedule_(schedule),
        layer_(layer) {}

  Index entry(Index direction) const { return layer_ * model_.directions + direction; }

  Matrix buffer(const Buffers& buffers, Index which) const {
    return buffers.in(worker_.shared_scratch(), which);
  }

  /// From the caller's tensors of states, or of their gradients, to a row for each rank.
  void load_states(Index direction, const ConstTensorView& hidden_states,
                   const ConstTensorView& cell_states, const Matrix& hidden,
                   const Matrix& cell) const {
    schedule_.load_states(kernels_, rows_of(hidden_states, direction), model_.width, hidden);
    schedule_.load_states(kernels_, rows_of(cell_states, direction), model_.hidden, cell);
  }

  /// And back. A hidden state lies in one of two buffers, by the parity of its sequence's length.
  void store_states(Index direction, const Matrix& if_even, const Matrix& if_odd,
                    const Matrix& cell, const ConstTensorView& hidden_states,
                    const ConstTensorView& cell_states) const {
    schedule_.store_states(kernels_, if_even, if_odd, model_.width,
                           rows_of(hidden_states, direction));
    schedule_.store_states(kernels_, cell, cell, model_.hidden, rows_of(cell_states, direction));
  }

  /// Whether each worker has so many sequences that it can afford to read all weights of that
  /// depth. It then keeps to those sequences, and no state crosses between caches.
  bool has_own_sequences(Index depth) const {
    constexpr Index least_rows = 6;  // A register tile.
    constexpr Index weights_per_row = 32 * kib;
    constexpr Index most_weights = 512 * kib;
    const Index rows = batch_.size / larger(1, worker_.team_size() / model_.directions);
    return rows >= least_rows &&
           model_.sums * depth <= smaller(rows * weights_per_row, most_weights);
  }

  /// Calls `body(chain)`. If a step is worth sharing, that is one chain of the whole team. If not,
  /// each worker gets chains of its own, and nobody meets between steps.
  template <class Body>
  void run_chains(const Body& body) const {
    constexpr Index least_shared_work = 96 * kib;
    constexpr Index least_chain_rows = 4;
    const Index workers = worker_.team_size();
    const Index directions = model_.directions;
    const Index work = model_.sums * model_.width * (batch_.size + 1);
    const bool is_large = work >= least_shared_work * (workers == directions ? 64 : 1);
    if (workers == 1 || (is_large && !has_own_sequences(model_.width))) {
      body(Chain{worker_, {0, directions}, {0, batch_.size}});
      return;
    }
    const Index slices = larger(1, smaller(workers / directions, batch_.size / least_chain_rows));
    worker_.phase(directions * slices, [&](Index tile) {
      Worker alone = worker_.alone();
      const Index direction = tile / slices;
      body(Chain{alone, {direction, direction + 1}, even_part(batch_.size, slices, tile % slices)});
    });
  }

  /// One phase, which calls `body(direction, step)` for steps that do not depend on each other.
  template <class Body>
  void for_steps(Index directions, Range steps, const Body& body) const {
    const Index parts = smaller(steps.size(), worker_.team_size());
    worker_.phase(directions * parts, [&](Index tile) {
      const Range part = even_part(steps.size(), parts, tile % parts);
      for (Index i = part.begin; i < part.end; ++i) body(tile / parts, steps.begin + i);
    });
  }

  const RnnModel& model_;
  const KernelTable& kernels_;
  const Batch& batch_;
  Worker& worker_;
  const Schedule& schedule_;
  Index layer_;

 private:
  Matrix rows_of(const ConstTensorView& states, Index direction) const {
    return state_rows({"", states}, entry(direction));
  }
};

}  // namespace treadle
