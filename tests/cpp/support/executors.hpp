// Executors that keep the contract in the ways least convenient to an operator.
#pragma once

#include <cstdint>
#include <functional>

#include "support/random.hpp"
#include "treadle/context.hpp"

namespace treadle::test {

enum class Schedule : std::uint8_t {
  together,   ///< Each worker on a new thread, and none on the caller's.
  in_turn,    ///< One after another on the caller's thread, from the last to the first.
  last_only,  ///< The last worker alone.
};

class TestExecutor : public Executor {
 public:
  explicit TestExecutor(int concurrency, Schedule schedule = Schedule::together)
      : concurrency_(concurrency), schedule_(schedule) {}

  int concurrency() const override { return concurrency_; }
  void run(int workers, Task task, void* state) override;

  int runs() const { return runs_; }
  int most_workers() const { return most_workers_; }

  /// If set, these run on each worker's thread, around its task.
  std::function<void()> before_task;
  std::function<void()> after_task;

 private:
  int concurrency_;
  Schedule schedule_;
  int runs_ = 0;
  int most_workers_ = 0;
};

/// Calls `body(index)` on `count` new threads, which start at the same moment, and waits for them.
void on_threads(int count, const std::function<void(int)>& body);

/// Returns whether the call was large enough to use more than one thread.
bool expect_same_on_any_threads(Random& random, const std::function<Values(const Context&)>& call);

}  // namespace treadle::test
