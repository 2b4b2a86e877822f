#pragma once

#include <cstddef>
#include <cstdint>

#include "base/types.hpp"

namespace treadle {

inline std::byte* align_to_line(std::byte* address) {
  return address + (-reinterpret_cast<std::uintptr_t>(address) & (cache_line_bytes - 1));
}

/// A stride for rows of that many elements in scratch: an odd number of cache lines, so that the
/// rows spread over the cache's sets.
inline Index spread_stride(Index elements, DataType type = DataType::f32) {
  const Index line = cache_line_bytes / element_bytes(type);
  return (ceil_div(elements, line) | 1) * line;
}

/// Lays buffers out one after another, each on cache lines of its own.
class Layout {
 public:
  /// Returns the buffer's offset.
  Index add(Index bytes) {
    const Index offset = bytes_;
    bytes_ += round_up(bytes, cache_line_bytes);
    return offset;
  }
  Index add_floats(Index count) { return add(count * element_bytes(DataType::f32)); }
  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
};

}  // namespace treadle
