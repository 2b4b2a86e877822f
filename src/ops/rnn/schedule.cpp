#include "ops/rnn/schedule.hpp"

#include <algorithm>
#include <numeric>

#include "base/tensor_matrix.hpp"
#include "ops/copy_block.hpp"

namespace treadle {
namespace {

Batch packed_batch(std::string_view name, const Dims& shape, std::span<const Index> batch_sizes) {
  if (shape.rank() != 2) fail(name, " has shape ", shape, ", expected 2 axes with batch_sizes");
  Index rows = 0;
  for (std::size_t step = 0; step < batch_sizes.size(); ++step) {
    const Index most = step == 0 ? shape[0] : batch_sizes[step - 1];
    if (batch_sizes[step] < 1 || batch_sizes[step] > most) {
      fail("batch_sizes[", step, "] is ", batch_sizes[step], ", expected 1 to ", most);
    }
    rows = smaller(rows + batch_sizes[step], 2 * max_elements);
  }
  if (rows != shape[0]) {
    fail("batch_sizes add up to ", rows, ", expected the ", shape[0], " rows of ", name);
  }
  return {Batch::Form::packed, std::ssize(batch_sizes), batch_sizes[0], rows, {}, batch_sizes};
}

/// How many of the values, which never grow, are above the threshold.
Index count_above(std::span<const Index> values, Index threshold) {
  return std::ranges::partition_point(values, [=](Index value) { return value > threshold; }) -
         values.begin();
}

}  // namespace

Batch Batch::of(std::string_view name, const Dims& shape, std::span<const Index> lengths,
                std::span<const Index> batch_sizes) {
  if (!batch_sizes.empty()) {
    if (!lengths.empty()) fail("lengths are given with batch_sizes, expected one of them");
    return packed_batch(name, shape, batch_sizes);
  }
  if (shape.rank() != 2 && shape.rank() != 3) {
    fail(name, " has shape ", shape, ", expected 2 or 3 axes");
  }
  const bool single = shape.rank() == 2;
  Batch batch{single ? Form::single : Form::padded, shape[0], single ? 1 : shape[1], 0, lengths};
  if (!lengths.empty() && std::ssize(lengths) != batch.size) {
    fail("lengths has ", lengths.size(), " entries, expected ", batch.size, ", one per sequence");
  }
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || lengths[i] > batch.steps) {
      fail("lengths[", i, "] is ", lengths[i], ", expected 0 to ", batch.steps);
    }
    batch.rows += lengths[i];
  }
  if (lengths.empty()) batch.rows = batch.steps * batch.size;
  return batch;
}

Dims Batch::sequence_shape(Index features) const {
  return form == Form::padded ? Dims{steps, size, features} : Dims{padded_rows(), features};
}

Dims Batch::state_shape(Index entries, Index state_size) const {
  return form == Form::single ? Dims{entries, state_size} : Dims{entries, size, state_size};
}

Sequences Sequences::of(const Argument& tensor, const Batch& batch) {
  if (batch.form == Batch::Form::packed) return in_step_order(as_rows(tensor));
  return {state_rows(tensor, 0), stride_or(tensor, 0, 0) * element_bytes(tensor.type), false};
}

Matrix state_rows(const Argument& tensor, Index entry) {
  if (tensor.data == nullptr) return {};
  const int last = tensor.shape.rank() - 1;
  return {tensor.data + entry * stride_or(tensor, 0, 0) * element_bytes(tensor.type), tensor.type,
          last == 2 ? stride_or(tensor, 1, 0) : 0, stride_or(tensor, last, 1)};
}

Schedule::Schedule(Worker& worker, const Batch& batch, std::byte* tables)
    : steps_(batch.size == 0 ? 0 : batch.steps), size_(batch.size) {
  if (batch.rows == steps_ * size_) return;
  auto* lengths = reinterpret_cast<Index*>(tables);
  Index* order = lengths + size_;
  Index* rows_from = order + size_;
  const bool packed = batch.form == Batch::Form::packed;
  worker.phase(1, [&](Index) {
    if (!packed) {
      std::iota(order, order + size_, 0);
      std::sort(order, order + size_, [&](Index a, Index b) {
        return batch.lengths[a] != batch.lengths[b] ? batch.lengths[a] > batch.lengths[b] : a < b;
      });
    }
    rows_from[size_] = 0;
    for (Index rank = size_ - 1; rank >= 0; --rank) {
      lengths[rank] = packed ? count_above(batch.batch_sizes, rank) : batch.lengths[order[rank]];
      rows_from[rank] = rows_from[rank + 1] + lengths[rank];
    }
  });
  lengths_ = lengths;
  order_ = packed ? nullptr : order;
  rows_from_ = rows_from;
}

Index Schedule::active(Index step) const {
  if (lengths_ == nullptr) return step < steps_ ? size_ : 0;
  return count_above(std::span(lengths_, size_), step);
}

Index Schedule::first_row(Index step) const {
  if (lengths_ == nullptr) return step * size_;
  const Index running = active(step);
  return step * running + rows_from_[running];
}

Matrix Schedule::row(const Sequences& sequences, Index time, Index rank) const {
  if (!sequences) return {};
  if (sequences.packed) return sequences.rows.from(first_row(time) + rank, 0);
  Matrix matrix = sequences.rows.from(sequence(rank), 0);
  matrix.data += time * sequences.step_bytes;
  return matrix;
}

void Schedule::load_states(const KernelTable& kernels, const Matrix& states, Index size,
                           const Matrix& ranked) const {
  const Index run = order_ == nullptr ? size_ : 1;
  for (Index rank = 0; rank < size_; rank += run) {
    copy_block(kernels, run, size, states.from(sequence(rank), 0), ranked.from(rank, 0));
  }
}

void Schedule::store_states(const KernelTable& kernels, const Matrix& if_even, const Matrix& if_odd,
                            Index size, const Matrix& states) const {
  const Index run = lengths_ == nullptr ? size_ : 1;
  for (Index rank = 0; rank < size_; rank += run) {
    const Matrix& ranked = length(rank) % 2 == 0 ? if_even : if_odd;
    copy_block(kernels, run, size, ranked.from(rank, 0), states.from(sequence(rank), 0));
  }
}

void Schedule::clear_padding(Worker& worker, const KernelTable& kernels, const Sequences& sequences,
                             Index features) const {
  if (order_ == nullptr || !sequences) return;
  worker.phase(size_, [&](Index rank) {
    for (Index time = length(rank); time < steps_; ++time) {
      copy_block(kernels, 1, features, {}, row(sequences, time, rank));
    }
  });
}

}  // namespace treadle
