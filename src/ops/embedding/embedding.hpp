// The two passes of an embedding. The first phase of each checks the indices. If one names no row,
// the later ones write nothing, and `check` throws.
#pragma once

#include <span>

#include "ops/embedding/lookups.hpp"
#include "ops/tiling.hpp"
#include "treadle/embedding.hpp"

namespace treadle {

class EmbeddingCall {
 public:
  EmbeddingCall(const ConstTensorView& indices, const ConstTensorView& weight,
                const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;
  void check() const { lookups_.check(); }

 private:
  Lookups lookups_;
  Tiling tiling_;
};

/// It sorts the lookups by row, so that one tile adds all of a row's gradients, in their order.
class EmbeddingBackwardCall {
 public:
  EmbeddingBackwardCall(const EmbeddingSpec& spec, const ConstTensorView& output_gradient,
                        const ConstTensorView& indices, const TensorView& weight_gradient,
                        int workers, bool accumulate = false);

  static Index shared_bytes(Index lookups);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;
  void check() const { lookups_.check(); }

 private:
  struct Entry {
    Index row;
    Index lookup;
  };

  /// Into `entries`, which has room for as many again.
  void sort(Entry* entries) const;
  void zero_rows(Range rows) const;
  /// The rows whose first entries are in this part.
  void sum_rows(std::span<const Entry> sorted, Range part, Range columns) const;
  void sum_row(std::span<const Entry> terms, Range columns) const;

  Lookups lookups_;
  Index padding_row_;  ///< Or -1.
  bool accumulates_;
  Index column_blocks_;
  Tiling tiling_;
};

}  // namespace treadle
