// The native calls that Python's other threads are in.
//
// An operator that got its pointer before a weight was marked may still be writing, and many hold
// no reference that would show it. Its thread stays at one instruction until it returns.
#pragma once

#include <cstdint>

namespace treadle::python {

/// Where a thread was. It keeps nothing alive.
struct OpenCall {
  std::uint64_t thread;
  const void* frame;
  int instruction;

  /// Whether the thread has left that instruction, or ended.
  bool has_returned() const;

  bool operator==(const OpenCall&) const = default;
};

}  // namespace treadle::python
