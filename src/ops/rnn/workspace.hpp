// What a forward pass leaves for the backward one: a header, then each entry's rows in step order.
// It has no gaps, so that equal calls without padding leave equal bytes.
#pragma once

#include <cstdint>
#include <span>

#include "ops/rnn/operator.hpp"

namespace treadle {

/// The dropout between layers. A value's fate follows from the seed and its place, so the backward
/// pass needs no mask.
struct LayerDropout {
  /// On those ranks of the rows of one step of the input of `layer`, or of its gradient.
  void apply(const RnnModel& model, const Schedule& schedule, Index layer, bool backwards,
             Index step, Range ranks, const Matrix& rows) const;

  std::uint64_t seed;
  float share;
};

class Workspace {
 public:
  struct Entry {
    Matrix input;  ///< After dropout.
    Matrix previous_hidden;
    Matrix cell;  ///< As the cell saves it.
    Matrix unprojected;
  };

  static Index bytes(const RnnModel& model, Index rows);

  /// For `forward` to fill. With no memory, every entry is absent.
  Workspace(const RnnModel& model, std::span<std::byte> memory, const Batch& batch,
            const LayerDropout& dropout);
  /// Writes the header, once the rest is there.
  void seal() const;

  /// As `forward` left it. Checks that it fits the model and the lengths.
  Workspace(const RnnModel& model, std::span<const std::byte> memory,
            std::span<const Index> lengths, std::span<const Index> batch_sizes);

  explicit operator bool() const { return data_ != nullptr; }
  const Batch& batch() const { return batch_; }
  const LayerDropout& dropout() const { return dropout_; }
  Entry entry(Index entry) const;

 private:
  void check_memory(std::span<const std::byte> memory) const;

  const RnnModel& model_;
  std::byte* data_;
  Batch batch_;
  LayerDropout dropout_;
};

}  // namespace treadle
