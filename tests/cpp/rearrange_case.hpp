// What the tests of the elementwise and rearranging operators share.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "runtime/team.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"

namespace treadle::test {

/// Runs the call that `plan(workers)` returns, alone and without allocating.
template <class Plan>
void run_alone(const Plan& plan) {
  const Context context{.threads = 1};
  EXPECT_EQ(allocations_in([&] {
              const auto call = plan(1);
              run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
            }),
            0U);
}

/// Runs it again in a larger team. Returns whether the call asked for more than one worker.
template <class Plan>
bool expect_same_in_a_team(Random& random, Tensor& output, const Plan& plan) {
  const Values alone = output.values();
  output.erase();
  const int workers = random.pick({2, 3, 8, 64});
  TestExecutor executor(workers, workers > 3 ? Schedule::in_turn : Schedule::together);
  const auto call = plan(workers);
  run_team({.executor = &executor}, {.workers = workers},
           [&](Worker& worker) { call.run(worker); });
  EXPECT_TRUE(same_bits(output.values(), alone)) << workers << " workers";
  EXPECT_TRUE(output.written_exactly()) << workers << " workers";
  return call.needs().workers > 1;
}

/// Of `rank` axes and at most `limit` elements, now and then of none.
inline Dims random_shape(Random& random, Index rank, Index limit) {
  std::vector<Index> sizes(rank);
  for (Index i = 0; i < rank; ++i) {
    const Index wanted = random.between(1, random.pick<Index>({3, 24, 24, 70, 3000}));
    sizes[i] = random.one_in(60) ? 0 : smaller(wanted, limit);
    limit /= larger(sizes[i], 1);
    std::swap(sizes[i], sizes[random.between(0, i)]);
  }
  return Dims(sizes);
}

/// The number of the element of `source` that each element of `shape` takes, or -1 for none.
/// `place(axis, i)` is where position i of that axis lies in `source`, or -1.
template <class Place>
std::vector<Index> sources_of(const Dims& shape, const Dims& source, const Place& place) {
  std::vector<Index> numbers{0};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    std::vector<Index> longer(numbers.size() * shape[axis]);
    Index* next = longer.data();
    const Index size = shape[axis];
    const Index source_size = source[axis];
    for (const Index number : numbers) {
      for (Index i = 0; i < size; ++i) {
        const Index at = place(axis, i);
        *next++ = number < 0 || at < 0 ? -1 : number * source_size + at;
      }
    }
    numbers = std::move(longer);
  }
  return numbers;
}

inline Values taken(const Values& values, const std::vector<Index>& numbers, double otherwise = 0) {
  Values result(numbers.size());
  double* next = result.data();
  const double* from = values.data();
  for (const Index number : numbers) *next++ = number < 0 ? otherwise : from[number];
  return result;
}

}  // namespace treadle::test
