// Huge pages spare page faults and TLB misses, and spread evenly over the cache's sets.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/arithmetic.hpp"

namespace treadle {

/// Uninitialised memory. Only large blocks ask for huge pages.
std::shared_ptr<std::byte> allocate_on_huge_pages(Index bytes);

/// Asks for the huge pages that lie wholly inside this memory.
void advise_huge_pages(std::span<std::byte> memory);

}  // namespace treadle
