#pragma once

#include "runtime/team.hpp"

namespace treadle {

/// How one phase of about that many cycles is shared.
struct Tiling {
  /// To read or write one element, in L2.
  static constexpr double cycles_per_access = 0.25;

  Tiling() = default;
  Tiling(double cycles, int workers) : needs{.workers = workers_for(cycles, workers)} {
    // Spare tiles let the others make up for a slow worker.
    constexpr int most_tiles_each = 4;
    if (needs.workers == 1) return;
    tiles = Index{needs.workers} * workers_for(cycles / needs.workers, most_tiles_each);
  }

  TeamNeeds needs;
  Index tiles = 1;
};

}  // namespace treadle
