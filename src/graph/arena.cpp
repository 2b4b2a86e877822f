#include "graph/arena.hpp"

#include <vector>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace treadle::graph {

Index place_in_arena(std::span<Lifetime> lifetimes) {
  Index arena_bytes = 0;
  std::vector<const Lifetime*> in_use;  // By offset.
  for (Lifetime& next : lifetimes) {
    if (next.bytes == 0) continue;
    std::erase_if(in_use, [&](const Lifetime* old) { return old->last_step < next.first_step; });
    auto above = in_use.begin();
    next.offset = 0;
    for (; above != in_use.end() && (*above)->offset < next.offset + next.bytes; ++above) {
      next.offset = round_up((*above)->offset + (*above)->bytes, cache_line_bytes);
    }
    in_use.insert(above, &next);
    arena_bytes = larger(arena_bytes, checked_product(next.offset + next.bytes, 1, "the arena"));
  }
  return arena_bytes;
}

}  // namespace treadle::graph
