// Runs the planned calls of private operators. `plan(workers)` returns one, which writes `output`.
#pragma once

#include <gtest/gtest.h>

#include "runtime/executor.hpp"
#include "runtime/team.hpp"
#include "support/allocations.hpp"
#include "support/executors.hpp"

namespace treadle::test {

/// On guarded scratch that starts as NaN. Neither planning nor running may allocate.
template <class Plan>
void run_planned(Random& random, const Plan& plan) {
  TestExecutor executor(random.workers(), Schedule::in_turn);
  const GuardedBuffer scratch =
      nan_buffer(plan(executor.concurrency()).needs().scratch_bytes(), random.edge());
  const auto plan_and_run = [&] {
    const auto call = plan(executor.concurrency());
    run_team({.executor = &executor, .scratch = scratch.bytes()}, call.needs(),
             [&](Worker& worker) { call.run(worker); });
  };
  EXPECT_EQ(allocations_in(plan_and_run), 0U);
}

/// Runs `call(context)` of a public operator in the same way, on `bytes(workers)` of scratch.
template <class Bytes, class Call>
void run_on_scratch(Random& random, const Bytes& bytes, const Call& call) {
  TestExecutor executor(random.workers(), Schedule::in_turn);
  const GuardedBuffer scratch = nan_buffer(bytes(executor.concurrency()), random.edge());
  EXPECT_EQ(allocations_in([&] { call(Context{&executor, scratch.bytes()}); }), 0U);
}

/// The call must be large enough to fork.
template <class Plan>
void expect_same_on_any_team(Random& random, Tensor output, const Plan& plan) {
  EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
    output.erase();
    const auto call = plan(worker_count(context));
    run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
    return output.values();
  }));
}

}  // namespace treadle::test
