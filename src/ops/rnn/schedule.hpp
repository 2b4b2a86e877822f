// The order in which a batch of sequences is computed.
//
// Sequences are ranked from the longest, so those still running at a step are the first few. A
// backward direction reads each sequence from its own end, so both directions have the same rows at
// each step. "Step order" lays those rows out one step after another, with no padding.
#pragma once

#include <cstdint>
#include <span>

#include "base/checks.hpp"
#include "kernels/kernels.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// The sizes of a call's sequences, in one of the three forms of rnn.hpp.
struct Batch {
  enum class Form : std::uint8_t { padded, single, packed };

  /// Checks the lengths or batch sizes against the shape of `tensor`.
  static Batch of(std::string_view name, const Dims& shape, std::span<const Index> lengths,
                  std::span<const Index> batch_sizes);

  Dims sequence_shape(Index features) const;
  Dims state_shape(Index entries, Index size) const;
  Index padded_rows() const { return form == Form::packed ? rows : steps * size; }

  Form form = Form::padded;
  Index steps = 0;
  Index size = 0;
  Index rows = 0;  ///< Padding aside.
  std::span<const Index> lengths = {};
  std::span<const Index> batch_sizes = {};
};

/// A tensor of sequences: the caller's, or a buffer in the step order of the forward direction.
struct Sequences {
  static Sequences of(const Argument& tensor, const Batch& batch);
  static Sequences in_step_order(const Matrix& rows) { return {rows, 0, true}; }

  explicit operator bool() const { return static_cast<bool>(rows); }
  Sequences from(Index feature) const { return {rows.from(0, feature), step_bytes, packed}; }

  Matrix rows;
  Index step_bytes;
  bool packed;
};

/// One entry of a tensor of states, with a row for each sequence.
Matrix state_rows(const Argument& tensor, Index entry);

class Schedule {
 public:
  static Index table_bytes(Index batch_size) { return (3 * batch_size + 1) * Index{sizeof(Index)}; }

  /// Runs a phase that ranks the sequences, into tables that nothing changes later.
  Schedule(Worker& worker, const Batch& batch, std::byte* tables);

  /// Without the steps that are all padding.
  Index steps() const { return lengths_ == nullptr ? steps_ : lengths_[0]; }
  Index length(Index rank) const { return lengths_ == nullptr ? steps_ : lengths_[rank]; }
  /// The place in the caller's batch.
  Index sequence(Index rank) const { return order_ == nullptr ? rank : order_[rank]; }

  /// How many sequences have this step.
  Index active(Index step) const;
  /// Where its rows start, in step order.
  Index first_row(Index step) const;

  Index time(bool backwards, Index step, Index rank) const {
    return backwards ? length(rank) - 1 - step : step;
  }
  Matrix row(const Sequences& sequences, Index time, Index rank) const;

  /// Calls `body(ranks, matrix)` on runs of these ranks whose rows at this step are evenly spaced.
  template <class Body>
  void for_runs(const Sequences& sequences, bool backwards, Index step, Range ranks,
                const Body& body) const {
    const bool even =
        lengths_ == nullptr || (!backwards && (sequences.packed || order_ == nullptr));
    const Index run = even ? ranks.size() : 1;
    for (Index rank = ranks.begin; rank < ranks.end; rank += run) {
      body(Range{rank, rank + run}, row(sequences, time(backwards, step, rank), rank));
    }
  }

  /// From the caller's order of sequences to ranks. Absent states are zeros.
  void load_states(const KernelTable& kernels, const Matrix& states, Index size,
                   const Matrix& ranked) const;
  /// And back, from one of two buffers by the parity of each sequence's length.
  void store_states(const KernelTable& kernels, const Matrix& if_even, const Matrix& if_odd,
                    Index size, const Matrix& states) const;

  /// One phase, which writes zeros over the padding of the caller's tensor.
  void clear_padding(Worker& worker, const KernelTable& kernels, const Sequences& sequences,
                     Index features) const;

 private:
  Index steps_;
  Index size_;
  // By rank. All are null if every sequence has all the steps.
  const Index* lengths_ = nullptr;
  const Index* order_ = nullptr;
  const Index* rows_from_ = nullptr;  ///< The total length of this rank and the later ones.
};

}  // namespace treadle
