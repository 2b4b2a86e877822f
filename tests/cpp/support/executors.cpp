#include "support/executors.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <latch>
#include <thread>
#include <vector>

#include "support/compare.hpp"

namespace treadle::test {

void TestExecutor::run(int workers, Task task, void* state) {
  EXPECT_TRUE(workers >= 1 && workers <= concurrency_) << workers << " workers";
  ++runs_;
  most_workers_ = std::max(most_workers_, workers);
  const auto work = [&](int worker) {
    if (before_task) before_task();
    task(state, worker);
    if (after_task) after_task();
  };
  switch (schedule_) {
    case Schedule::together:
      on_threads(workers, work);
      break;
    case Schedule::in_turn:
      for (int worker = workers - 1; worker >= 0; --worker) work(worker);
      break;
    case Schedule::last_only:
      work(workers - 1);
      break;
  }
}

void on_threads(int count, const std::function<void(int)>& body) {
  std::latch start(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      start.arrive_and_wait();
      body(index);
    });
  }
}

bool expect_same_on_any_threads(Random& random, const std::function<Values(const Context&)>& call) {
  const Values alone = call({.threads = 1});
  bool forked = false;
  const auto check = [&](int count, Schedule schedule) {
    TestExecutor executor(count, schedule);
    EXPECT_TRUE(same_bits(call({.executor = &executor}), alone))
        << count << " workers, schedule " << static_cast<int>(schedule);
    forked |= executor.most_workers() > 1;
  };
  for (const int count : {2, 3, 8}) check(count, Schedule::together);
  check(random.pick({2, 3, 8, 64}), random.pick({Schedule::in_turn, Schedule::last_only}));
  EXPECT_TRUE(same_bits(call({}), alone)) << "default executor";
  return forked;
}

}  // namespace treadle::test
