// One fork per call. Every worker runs the same function, which is a sequence of phases:
//
//   run_team(context, needs, [&](Worker& worker) {
//     worker.phase(tiles, [&](Index tile) { ... });
//     worker.phase(other_tiles, [&](Index tile) { ... });  // Sees all that the first wrote.
//   });
//
// Each tile runs once, on any worker. A phase ends when its tiles are done, not when every worker
// has arrived, so a late worker blocks nobody and just passes through. Hence the code between
// phases must not touch what tiles write, and a worker's scratch means nothing between tiles.
#pragma once

#include <atomic>
#include <cstddef>
#include <limits>
#include <span>

#include "base/arithmetic.hpp"
#include "kernels/contraction.hpp"
#include "runtime/spin.hpp"
#include "treadle/context.hpp"

namespace treadle {

/// What a plan asks for. Both sizes are multiples of the cache line.
struct TeamNeeds {
  int workers = 1;
  Index shared_bytes = 0;
  Index worker_bytes = 0;

  /// With room to align the caller's buffer.
  Index scratch_bytes() const { return shared_bytes + workers * worker_bytes + cache_line_bytes; }

  /// Makes room for other work, which runs before or after this.
  void include(const TeamNeeds& other) {
    workers = static_cast<int>(larger(workers, other.workers));
    shared_bytes = larger(shared_bytes, other.shared_bytes);
    worker_bytes = larger(worker_bytes, other.worker_bytes);
  }
};

/// How many of `available` workers repay their wake-up, on work of about that many cycles.
inline int workers_for(double cycles, int available, double cycles_per_worker = 8000) {
  const double worthwhile = cycles / cycles_per_worker;
  return worthwhile >= available ? available : static_cast<int>(larger(1, Index(worthwhile)));
}

/// Whether that many equal tiles leave the workers idle for at most that share of a phase.
inline bool keeps_busy(Index tiles, int workers, Index idle_percent = 25) {
  return 100 * tiles >= (100 - idle_percent) * round_up(tiles, workers);
}

class Worker {
 public:
  /// Tiles are numbered through all phases, so counters only grow and are never reset.
  struct alignas(cache_line_bytes) Counter {
    std::atomic<Index> value;
  };

  /// `cursors` has one counter for each worker of the team, or none for a lone worker.
  Worker(int index, std::span<Counter> cursors, Counter* done, std::byte* shared, std::byte* own)
      : index_(index), cursors_(cursors), done_(done), shared_(shared), own_(own) {}

  int team_size() const { return cursors_.empty() ? 1 : static_cast<int>(cursors_.size()); }
  /// A team of one, for a tile whose work has phases of its own.
  Worker alone() const { return {0, {}, nullptr, shared_, own_}; }

  std::byte* shared_scratch() const { return shared_; }
  std::byte* own_scratch() const { return own_; }

  /// The tiles of a phase that it runs, unless another steals them.
  Range own_stripe(Index tiles) const { return stripe_of(tiles, index_); }

  /// What it will read first in the next operator, for its last tile of this one to fetch.
  PrefetchRange upcoming;

  /// A worker takes the tiles of its own stripe first, in order, so that the same weights meet the
  /// same cache in each call. Then it steals.
  template <class Function>
  void phase(Index tiles, const Function& run_tile) {
    if (cursors_.empty()) {
      for (Index tile = 0; tile < tiles; ++tile) run_tile(tile);
      return;
    }
    if (tiles == 0) return;
    const Index first = tiles_before_;
    tiles_before_ += tiles;
    const auto ended = [&] {
      return done_->value.load(std::memory_order_acquire) >= tiles_before_;
    };
    const auto stripes = static_cast<Index>(cursors_.size());
    for (Index turn = 0; turn < stripes && (turn == 0 || !ended()); ++turn) {
      const Index stripe = (index_ + turn) % stripes;
      const Range part = stripe_of(tiles, stripe);
      const Range numbers{first + part.begin, first + part.end};
      Index finished = 0;
      for (Index number = 0; claim(cursors_[stripe], numbers, number); ++finished) {
        run_tile(number - first);
      }
      if (finished > 0) done_->value.fetch_add(finished, std::memory_order_release);
    }
    wait_until(ended);
  }

  /// Gives up the tiles that nobody has started, in this phase and all later ones. To the other
  /// workers it looks as if they had come late, so they pass through.
  void cancel_team() {
    // With room for the tiles that are running to be counted still.
    constexpr Index past_all_tiles = std::numeric_limits<Index>::max() / 2;
    for (Counter& cursor : cursors_) cursor.value.store(past_all_tiles, std::memory_order_relaxed);
    if (!cursors_.empty()) done_->value.store(past_all_tiles, std::memory_order_release);
  }

 private:
  /// The last part is never empty, and goes to the caller, who is sure to be there.
  Range stripe_of(Index tiles, Index worker) const {
    return even_part(tiles, team_size(), team_size() - 1 - worker);
  }

  static bool claim(Counter& cursor, Range numbers, Index& number) {
    Index seen = cursor.value.load(std::memory_order_relaxed);
    do {
      number = larger(seen, numbers.begin);
      if (number >= numbers.end) return false;
    } while (!cursor.value.compare_exchange_weak(seen, number + 1, std::memory_order_relaxed));
    return true;
  }

  int index_;
  std::span<Counter> cursors_;
  Counter* done_;
  std::byte* shared_;
  std::byte* own_;
  Index tiles_before_ = 0;
};

using TeamFunction = void (*)(const void* state, Worker& worker);

/// Checks or allocates the scratch, and runs `function` on the team. It must not throw.
void run_team(const Context& context, const TeamNeeds& needs, TeamFunction function,
              const void* state);

template <class Function>
void run_team(const Context& context, const TeamNeeds& needs, const Function& function) {
  run_team(
      context, needs,
      [](const void* state, Worker& worker) { (*static_cast<const Function*>(state))(worker); },
      &function);
}

}  // namespace treadle
