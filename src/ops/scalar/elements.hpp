// Elements of any type, as the types that scalar operators compute in.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/matrix.hpp"

namespace treadle {

/// As many as a buffer on the stack holds.
inline constexpr Index wide_block = 256;

/// Calls a `body` of the form `[]<class Wide>() {}` with the one of double, Index and uint64_t that
/// holds all values of `type`.
template <class Body>
auto with_wide_type(DataType type, const Body& body) {
  if (!is_integer(type)) return body.template operator()<double>();
  if (type == DataType::u64) return body.template operator()<std::uint64_t>();
  return body.template operator()<Index>();
}

/// Both take the start of a matrix's first row.
template <class Wide>
void read_elements(const Matrix& source, Index count, Wide* values);
template <class Wide>
void write_elements(const Wide* values, Index count, const Matrix& target);

/// Between two matrices of one type.
void copy_elements(Index rows, Index columns, const Matrix& source, const Matrix& target);

/// Workers cannot throw. They leave the first index that is out of range here.
class IndexFault {
 public:
  /// The place that it stands for, or -1.
  Index place(Index index, Index size, bool wraps = true) const {
    const Index least = wraps ? -size : 0;
    if (index >= least && index < size) return index < 0 ? index + size : index;
    if (!has_fault_.exchange(true)) {
      index_ = index;
      least_ = least;
      size_ = size;
    }
    return -1;
  }

  /// After a run. Throws Error once for each run that had a fault.
  void check() const;

 private:
  mutable std::atomic<bool> has_fault_ = false;
  mutable Index index_ = 0;
  mutable Index least_ = 0;
  mutable Index size_ = 0;
};

}  // namespace treadle
