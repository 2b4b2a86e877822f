// The cache, the phases of a team, and Treadle's own thread pool.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <latch>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "runtime/cache.hpp"
#include "runtime/team.hpp"
#include "runtime/thread_pool.hpp"
#include "support/executors.hpp"
#include "support/guarded_buffer.hpp"
#include "support/suite.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {
namespace {

constexpr std::size_t entry_bytes = 10'000;
constexpr std::size_t room_for_two = 25'000;

Cache::Built entry(int value) { return {std::make_shared<const int>(value), entry_bytes}; }

/// What the cache holds for this key, which is `fresh` if it had to be built.
int look_up(Cache& cache, const std::string& key, int fresh) {
  return *std::static_pointer_cast<const int>(
      cache.find_or_build(key, [=] { return entry(fresh); }));
}

TEST(Cache, TheLeastRecentlyUsedLeavesFirst) {
  Cache cache(room_for_two);
  look_up(cache, "a", 1);
  look_up(cache, "b", 2);
  EXPECT_EQ(look_up(cache, "a", 3), 1);
  look_up(cache, "c", 4);
  EXPECT_EQ(look_up(cache, "a", 5), 1);
  EXPECT_EQ(look_up(cache, "b", 6), 6);

  const CacheStats stats = cache.stats();
  EXPECT_EQ(stats.entries, 2U);
  EXPECT_TRUE(stats.bytes >= 2 * entry_bytes && stats.bytes <= room_for_two) << stats.bytes;
  EXPECT_EQ(stats.hits, 2U);
  EXPECT_EQ(stats.misses, 4U);
  EXPECT_EQ(stats.evictions, 2U);
}

TEST(Cache, AnEntryTooLargeToKeepEvictsNothing) {
  Cache cache(room_for_two);
  look_up(cache, "a", 1);
  const auto huge = [] { return Cache::Built{entry(2).value, 2 * room_for_two}; };
  EXPECT_NE(cache.find_or_build("huge", huge), nullptr);
  EXPECT_EQ(look_up(cache, "a", 3), 1);
}

TEST(Cache, AFailedBuildLeavesNothingBehind) {
  Cache cache(room_for_two);
  const auto failing = []() -> Cache::Built { throw std::length_error("no"); };
  EXPECT_THROW(cache.find_or_build("a", failing), std::length_error);
  EXPECT_EQ(look_up(cache, "a", 1), 1);
}

TEST(Cache, ThreadsBuildOneKeyOnceAndDoNotBlockOtherKeys) {
  Cache cache(room_for_two);
  std::atomic<int> builds = 0;
  const auto build = [&] {
    ++builds;
    while (cache.stats().hits < 7) std::this_thread::yield();  // Until all the others wait for it.
    std::thread([&] { EXPECT_EQ(look_up(cache, "other", 2), 2); }).join();
    return entry(1);
  };
  std::array<std::shared_ptr<const void>, 8> results;
  on_threads(8, [&](int thread) { results[thread] = cache.find_or_build("slow", build); });
  EXPECT_EQ(builds, 1);
  EXPECT_EQ(std::ranges::count(results, results[0]), 8);
}

TEST(Cache, StaysWithinItsLimitWhileThreadsEvictAndClear) {
  Cache cache(room_for_two);
  on_threads(4, [&](int thread) {
    Random random(thread);
    for (int round = 0; round < 300; ++round) {
      const auto key = static_cast<int>(random.between(0, 4));
      EXPECT_EQ(look_up(cache, std::to_string(key), key), key);
      EXPECT_LE(cache.stats().bytes, room_for_two);
      if (random.one_in(50)) cache.clear();
    }
  });
}

TEST(Cache, EveryFieldOfASpecIsInItsKey) {
  using enum DataType;
  const std::array<LinearSpec, 9> specs = {{{3, 4},
                                            {4, 4},
                                            {3, 3},
                                            {3, 4, Activation::clamp(0, 0)},
                                            {3, 4, Activation::clamp(0, 6)},
                                            {3, 4, Activation::clamp(-1, 6)},
                                            {3, 4, {}, bf16},
                                            {3, 4, {}, f32, Math::bf16},
                                            {3, 4, {}, f32, Math::f32, bf16}}};
  const std::array<MatmulSpec, 3> products = {{{}, {Math::bf16}, {Math::f32, bf16}}};
  clear_cache();
  for (int round = 0; round < 2; ++round) {
    for (const LinearSpec& spec : specs) EXPECT_EQ(Linear(spec).spec().math, spec.math);
    for (const MatmulSpec& spec : products) EXPECT_EQ(Matmul(spec).spec().math, spec.math);
  }
  EXPECT_EQ(cache_stats().entries, specs.size() + products.size());
  EXPECT_EQ(cache_stats().hits, specs.size() + products.size());
}

TEST(Cache, AnEvictedOperatorStaysValid) {
  const Linear linear({.in_features = 1, .out_features = 1});
  const std::size_t limit = cache_stats().limit;
  set_cache_limit(0);
  EXPECT_EQ(cache_stats().entries, 0U);
  set_cache_limit(limit);

  const float three = 3;
  float output = 0;
  linear.forward({&three, {1}}, Weights{{&three, {1, 1}}}, {&output, {1}});
  EXPECT_EQ(output, 9);
}

/// Each tile reads what all tiles of the phase before wrote, with no synchronisation of its own.
void check_phases(Random& random, Executor& executor) {
  std::vector<std::vector<Index>> phases(random.between(1, 12));
  for (auto& tiles : phases) tiles.resize(random.pick<Index>({0, 1, 2, random.between(3, 40)}));
  run_team({.executor = &executor}, {.workers = executor.concurrency()}, [&](Worker& worker) {
    for (std::size_t phase = 0; phase < phases.size(); ++phase) {
      worker.phase(std::ssize(phases[phase]), [&](Index tile) {
        if (tile % 5 == 0) std::this_thread::yield();
        const bool ready = phase == 0 || std::ranges::count(phases[phase - 1], 0) == 0;
        phases[phase][tile] += ready ? 1 : 100;
      });
    }
  });
  for (const auto& tiles : phases) EXPECT_EQ(std::ranges::count(tiles, 1), std::ssize(tiles));
}

TEST(Phases, EachTileRunsOnceAfterThePhaseBefore) {
  for_each_seed(90, [](Random& random) {
    TestExecutor executor(random.pick({1, 2, 3, 8}),
                          random.pick({Schedule::together, Schedule::together, Schedule::in_turn,
                                       Schedule::last_only}));
    check_phases(random, executor);
  });
}

TEST(Phases, AllEndWhenOneWorkerCancels) {
  constexpr Index tiles = 8;
  constexpr Index last_phase = 3;
  TestExecutor executor(4);
  for (int round = 0; round < 20; ++round) {
    std::atomic<bool> is_claimed = false;
    std::latch cancelled(1);
    std::atomic<Index> done = 0;
    run_team({.executor = &executor}, {.workers = 4}, [&](Worker& worker) {
      for (Index phase = 0; phase < 100; ++phase) {
        worker.phase(tiles, [&](Index) {
          if (phase > last_phase) cancelled.wait();
          ++done;
        });
        if (phase == last_phase && !is_claimed.exchange(true)) {
          worker.cancel_team();
          return cancelled.count_down();
        }
      }
    });
    // Each of the other three may have been inside a tile.
    EXPECT_GE(done, (last_phase + 1) * tiles);
    EXPECT_LE(done, (last_phase + 1) * tiles + 3);
  }
}

TEST(Phases, WorkersGetAlignedScratchOfTheirOwn) {
  const TeamNeeds needs{.workers = 3, .shared_bytes = 128, .worker_bytes = 192};
  const GuardedBuffer buffer(needs.scratch_bytes() + 1);
  TestExecutor executor(3, Schedule::in_turn);
  std::byte mark{1};
  run_team({.executor = &executor, .scratch = buffer.bytes()}, needs, [&](Worker& worker) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(worker.own_scratch()) % cache_line_bytes, 0U);
    std::fill_n(worker.shared_scratch(), needs.shared_bytes, std::byte{0xff});
    std::fill_n(worker.own_scratch(), needs.worker_bytes, mark);
    mark <<= 1;
  });
  EXPECT_EQ(std::ranges::count(buffer.bytes(), std::byte{0xff}), needs.shared_bytes);
  for (const std::byte own : {std::byte{1}, std::byte{2}, std::byte{4}}) {
    EXPECT_EQ(std::ranges::count(buffer.bytes(), own), needs.worker_bytes);
  }
}

TEST(ThreadPool, RunsDistinctWorkersTogether) {
  struct Meeting {
    std::latch arrived;
    std::array<int, 4> visits{};
  };
  ThreadPool pool(4);
  for (const int workers : {2, 4, 1, 3, 4}) {
    Meeting meeting{std::latch(workers)};
    const auto attend = [](void* state, int worker) {
      ++static_cast<Meeting*>(state)->visits.at(worker);
      static_cast<Meeting*>(state)->arrived.arrive_and_wait();
    };
    pool.run(workers, attend, &meeting);
    for (int worker = 0; worker < 4; ++worker) EXPECT_EQ(meeting.visits[worker], worker < workers);
  }
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  ThreadPool pool(3);
  on_threads(3, [&](int thread) {
    Random random(thread);
    for (int round = 0; round < 40; ++round) check_phases(random, pool);
  });
}

}  // namespace
}  // namespace treadle::test
