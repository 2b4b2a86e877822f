#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace treadle::test {

/// The calls of `operator new` so far, from all threads.
std::uint64_t allocation_count();

/// If set, `operator new` fails whenever this returns true.
inline std::atomic<bool (*)()> refuses_allocation = nullptr;

/// `operator new` fails for more bytes than this.
inline std::atomic<std::size_t> largest_allocation = SIZE_MAX;

template <class Body>
std::uint64_t allocations_in(const Body& body) {
  const std::uint64_t before = allocation_count();
  body();
  return allocation_count() - before;
}

}  // namespace treadle::test
