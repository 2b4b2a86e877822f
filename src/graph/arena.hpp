#pragma once

#include <span>

#include "treadle/tensor.hpp"

namespace treadle::graph {

/// Memory that is in use from one step to another, both included.
struct Lifetime {
  Index bytes = 0;
  std::size_t first_step = 0;
  std::size_t last_step = 0;
  Index offset = 0;
};

/// Gives each an offset on a cache line, so that no two that are in use together overlap, and
/// returns the size of the arena. They come in the order of their first steps. Each takes the
/// lowest gap, so the same few addresses serve again and again, and stay in the cache.
Index place_in_arena(std::span<Lifetime> lifetimes);

}  // namespace treadle::graph
