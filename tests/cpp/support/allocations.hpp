#pragma once

#include <cstdint>

namespace treadle::test {

/// The calls of `operator new` so far, from all threads.
std::uint64_t allocation_count();

template <class Body>
std::uint64_t allocations_in(const Body& body) {
  const std::uint64_t before = allocation_count();
  body();
  return allocation_count() - before;
}

}  // namespace treadle::test
