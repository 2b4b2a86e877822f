// An embedding's tensors, with the axes of its indices counted as one.
#pragma once

#include <optional>

#include "base/checks.hpp"

namespace treadle {

/// Checks both shapes.
Dims embedded_shape(const Dims& indices, const Dims& table, std::string_view table_name);

class Lookups {
 public:
  /// Checks them. `vectors` is the output or its gradient, and `table` the weight or its gradient.
  Lookups(const Argument& indices, const Argument& table, const Argument& vectors);

  Index count() const { return count_; }
  Index rows() const { return rows_; }
  Index features() const { return features_; }
  const Matrix& table() const { return table_; }

  Index row_of(Index lookup) const {
    const std::byte* index = indices_.at(lookup).data;
    if (indices_.first.type == DataType::s32) return *reinterpret_cast<const std::int32_t*>(index);
    return *reinterpret_cast<const Index*>(index);
  }
  Matrix vector_of(Index lookup) const { return vectors_.at(lookup); }

  /// For a phase of one tile. Later phases may then ask `has_fault`.
  void find_fault() const;
  bool has_fault() const { return fault_.has_value(); }
  /// After a run.
  void check() const;

 private:
  /// What follows a tensor's first axes, for each position along those.
  struct Flattened {
    Flattened() = default;
    Flattened(const Argument& tensor, int axes);

    Matrix at(Index position) const {
      Index offset = 0;
      for (int axis = 0; axis + 1 < rank; ++axis) {
        const Index outer = quotient(position, sizes[axis]);
        offset += (position - outer * sizes[axis]) * strides[axis];
        position = outer;
      }
      return first.from(offset + position * strides[larger(0, rank - 1)], 0);
    }

    Matrix first;  ///< With a row stride of 1.
    /// The axes, merged where their strides allow it, and the innermost first.
    int rank = 0;
    Index sizes[Dims::max_rank] = {};
    Index strides[Dims::max_rank] = {};
  };

  Index count_;
  Index rows_;
  Index features_;
  Matrix table_;
  Flattened indices_;
  Flattened vectors_;
  mutable std::optional<Index> fault_;  ///< The first index that names no row.
};

}  // namespace treadle
