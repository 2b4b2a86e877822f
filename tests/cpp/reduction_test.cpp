// Means and sums, against their definitions in f64.
#include "ops/norm/reduction.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "norm_case.hpp"
#include "support/calls.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

void check_reduction(Random& random, const ReductionSpec& spec, const Tensor& input,
                     const Dims& shape) {
  Values expected(element_count(shape));
  const Values values = input.values();
  const Dims strides = dense_strides(shape);
  for (Index number = 0; number < std::ssize(values); ++number) {
    Index place = 0;
    Index rest = number;
    for (int axis = shape.rank() - 1; axis >= 0; rest /= input.shape()[axis--]) {
      place += rest % shape[axis] * strides[axis];
    }
    expected[place] += values[number];
  }
  const Index length = std::ssize(values) / larger(1, std::ssize(expected));
  const double divisor = spec.averages ? static_cast<double>(length) : 1;
  for (double& value : expected) value /= divisor;
  const Tensor output = random.output(shape, random.type());
  SCOPED_TRACE(describe(input));
  run_planned(random, [&](int workers) {
    return ReductionCall(spec, input.view(), output.view(), workers);
  });
  expect_result("output", output, expected, DataType::f32,
                length == 0 ? 0 : root(length) / divisor);
}

TEST(Reduction, MatchesTheDefinition) {
  for_each_seed(100, [](Random& random) {
    Dims shape = summable_shape(random, 1);
    const Tensor input = random.input(shape, random.type());
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (random.one_in(2)) shape[axis] = 1;
    }
    check_reduction(random, {random.one_in(2)}, input, shape);
  });
}

TEST(Reduction, AddsLongSumsInBlocks) {
  const Tensor input = Tensor({1 << 20}).fill(0.1F);
  for (const Index lines : {1, 2}) {
    const Tensor output({1, lines});
    const Tensor columns = input.viewed_as({(1 << 20) / lines, lines}, {lines, 1});
    const ReductionSpec spec;
    Random random(1);
    run_planned(random, [&](int workers) {
      return ReductionCall(spec, columns.view(), output.view(), workers);
    });
    EXPECT_TRUE(is_close(output.values(), Values(lines, 0.1), f32_accuracy));
  }
}

TEST(Reduction, NanAndInfinityStayInTheirSums) {
  Random random(1);
  const Dims shape{5, 1, 37};
  Values values = random.values(element_count(shape));
  values[3] = std::nan("");
  values[37 + 36] = infinity;
  values[2 * 37 + 20] = -infinity;
  const Tensor input = Tensor(shape).assign(values);
  for (const bool averages : {false, true}) {
    check_reduction(random, {averages}, input, {5, 1, 1});
    check_reduction(random, {averages}, input, {1, 1, 37});
  }
}

TEST(Reduction, IsTheSameOnAnyThreads) {
  Random random(1);
  const ReductionSpec mean;
  for (const Dims& strides : {Dims{0, 1, 40}, Dims{0, 1000, 1}}) {
    const Tensor input = values_around(1, random, {1, 40, 1000}, strides);
    const Tensor means({1, 40, 1});
    expect_same_on_any_team(random, means, [&](int workers) {
      return ReductionCall(mean, input.view(), means.view(), workers);
    });
    check_reduction(random, mean, input, means.shape());
  }
}

TEST(Reduction, NamesTheBadArgument) {
  const Tensor input({2, 6});
  const Tensor output({2, 5});
  expect_error([&] { ReductionCall({}, input.view(), output.view(), 1); }, {"output"});
}

}  // namespace
}  // namespace treadle::test
