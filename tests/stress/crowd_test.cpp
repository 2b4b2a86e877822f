// Too many threads, too few, and forks among them. None of it may change a bit.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <thread>

#include "jobs.hpp"
#include "onnx_writer.hpp"
#include "runtime/thread_pool.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"
#include "treadle/runtime.hpp"

namespace treadle::test {
namespace {

/// Every job, and a run of one program and of one model, for each of several threads.
std::vector<CheckedJobs> jobs_for(Random& random, int threads) {
  GraphCase g(random);
  build_every_layer(g);
  const graph::Program program(g.graph);
  const Model model = onnx::loaded(onnx::Recurrence(128).file);
  std::vector<CheckedJobs> all;
  for (int thread = 0; thread < threads; ++thread) {
    std::vector<Job> jobs = every_job(random);
    jobs.push_back(program_job(g, program, 1 + thread % 3));
    jobs.push_back(session_job(random, model, 50 + thread % 3));
    all.emplace_back(std::move(jobs));
  }
  return all;
}

/// Repeats `work` until it is destroyed.
std::jthread in_background(std::function<void()> work) {
  return std::jthread([repeated = std::move(work)](const std::stop_token& token) {
    while (!token.stop_requested()) repeated();
  });
}

TEST(Crowd, SharesAProgramAndACacheThatIsTooSmall) {
  const std::size_t usual_limit = cache_stats().limit;
  for_each_seed(1, [](Random& random) {
    constexpr int threads = 12;
    std::vector<CheckedJobs> jobs = jobs_for(random, threads);
    const std::size_t limit = random.between(2000, 6000);
    set_cache_limit(limit);
    const std::uint64_t evictions = cache_stats().evictions;
    on_threads(threads, [&](int thread) {
      jobs[thread].expect_same({.threads = 1 + thread % 3});
      EXPECT_LE(cache_stats().bytes, limit);
    });
    EXPECT_GT(cache_stats().evictions, evictions);

    const std::jthread clearing = in_background([] {
      clear_cache();
      graph::release_kept_memory();
      std::this_thread::yield();
    });
    on_threads(threads, [&](int thread) { jobs[thread].expect_same(); });
  });
  set_cache_limit(usual_limit);
}

void expect_same_on_any_team(Random& random) {
  CheckedJobs jobs = jobs_for(random, 1)[0];
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  for (const int threads : {0, 4 * cores + 1, 256}) jobs.expect_same({.threads = threads});
  ThreadPool pool(4 * cores + 1);
  jobs.expect_same({.executor = &pool});
  for (const Schedule schedule : {Schedule::together, Schedule::in_turn, Schedule::last_only}) {
    TestExecutor executor(static_cast<int>(random.between(2, 64)), schedule);
    jobs.expect_same({.executor = &executor});
    EXPECT_GT(executor.most_workers(), 1);
  }
}

TEST(Crowd, OfMoreThreadsThanCoresOrOfWorkersInTurn) {
  for_each_seed(2, [](Random& random) { expect_same_on_any_team(random); });
}

TEST(Crowd, SharesAModelWhoseFirstCallsMeet) {
  for_each_seed(1, [](Random& random) {
    constexpr int threads = 32;
    const std::string file = onnx::Recurrence(64).file;
    const Model alone = onnx::loaded(file);
    const Model shared = onnx::loaded(file);
    std::vector<Job> jobs;
    std::vector<Values> expected;
    for (int thread = 0; thread < threads; ++thread) {
      const Index rows = random.between(1, 3);
      Random same = random;
      expected.push_back(session_job(same, alone, rows).outcome());
      jobs.push_back(session_job(random, shared, rows));
    }
    on_threads(threads, [&](int thread) {
      for (int call = 0; call < 50; ++call) {
        EXPECT_TRUE(same_bits(jobs[thread].outcome(), expected[thread]));
      }
    });
  });
}

TEST(Crowd, BesideBusyNeighbours) {
  std::vector<std::jthread> neighbours(std::thread::hardware_concurrency());
  for (std::jthread& neighbour : neighbours) neighbour = in_background([] {});
  for_each_seed(1, [](Random& random) { expect_same_on_any_team(random); });
}

/// Expects `body` to pass in a forked child.
void in_child(const std::function<void()>& body) {
  std::fflush(stdout);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(120);  // A hang becomes a failure.
    EXPECT_NO_THROW(body());
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

Index thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(Child, KeepsItsThreadsWhateverItsParentWasDoing) {
  for_each_seed(2, [](Random& random) {
    std::vector<CheckedJobs> jobs = jobs_for(random, 2);
    jobs[0].expect_same({.threads = 3});
    const std::jthread other = in_background([&] {
      clear_cache();
      jobs[1].expect_same({.threads = 2});
    });
    for (int child = 0; child < 10; ++child) {
      in_child([&] {
        jobs[0].expect_same({.threads = 3});
        EXPECT_EQ(thread_count(), 3);
      });
    }
    jobs[0].expect_same({.threads = 3});
  });
}

/// No thread can start with a stack that is larger than the address space.
void set_stack_bytes(std::size_t bytes) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes);
  ASSERT_EQ(pthread_setattr_default_np(&attributes), 0);
  pthread_attr_destroy(&attributes);
}

// A child runs on Treadle's own pool.
TEST(Child, WorksWithTheThreadsThatItCanStart) {
  Random random(1);
  CheckedJobs jobs = jobs_for(random, 1)[0];
  in_child([&] {
    for (int threads = 1; threads < 4; ++threads) {
      set_stack_bytes(std::size_t{1} << 60);
      jobs.expect_same({.threads = 8});
      EXPECT_EQ(thread_count(), threads);
      set_stack_bytes(std::size_t{8} << 20);
      jobs.expect_same({.threads = threads + 1});
      EXPECT_EQ(thread_count(), threads + 1);
    }
  });
}

}  // namespace
}  // namespace treadle::test
