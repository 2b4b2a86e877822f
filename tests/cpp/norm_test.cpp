// Norms, softmax and sums, against their definitions in f64.
#include "ops/norm/norm.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "ops/norm/group_norm.hpp"
#include "ops/norm/reduction.hpp"
#include "ops/norm/softmax.hpp"
#include "support/calls.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

Dims summable_shape(Random& random, int least_rank) {
  while (true) {
    const Index zeros[5] = {};
    Dims shape(std::span(zeros, random.between(least_rank, 5)));
    for (int axis = 0; axis < shape.rank(); ++axis) {
      shape[axis] = random.pick({Index{1}, random.between(2, 5), random.between(2, 20),
                                 random.between(15, 300), random.between(1, 5000)});
    }
    if (element_count(shape) > work_limit() / 200) continue;
    if (random.one_in(25)) shape[static_cast<int>(random.between(0, shape.rank() - 1))] = 0;
    return shape;
  }
}

Index last_size(const Tensor& tensor) { return tensor.shape()[tensor.shape().rank() - 1]; }

Tensor optional_parameter(Random& random, Index size) {
  return random.one_in(4) ? Tensor() : random.input({size}, random.type());
}

Tensor around(double mean, Random& random, const Dims& shape, const Dims& strides) {
  Values values = random.values(element_count(shape));
  for (double& value : values) value += mean;
  return Tensor(shape, DataType::f32, strides).assign(values);
}

/// Each run of `length` values is normalized, and each of `repeats` values shares a parameter.
Values reference_norm(const NormSpec& spec, const Tensor& input, const Tensor& weight,
                      const Tensor& bias, Index length, Index repeats) {
  Values result = input.values();
  const Values weights = weight.values();
  const Values biases = bias.values();
  const auto count = static_cast<double>(length);
  for (Index first = 0; first < std::ssize(result); first += length) {
    double* x = result.data() + first;
    double sum = 0;
    double squares = 0;
    for (Index i = 0; spec.centres && i < length; ++i) sum += x[i];
    for (Index i = 0; i < length; ++i) {
      x[i] -= sum / count;
      squares += x[i] * x[i];
    }
    for (Index i = 0; i < length; ++i) {
      x[i] /= std::sqrt(squares / count + spec.epsilon);
      if (!weights.empty()) x[i] *= weights[(first + i) / repeats % weights.size()];
      if (!biases.empty()) x[i] += biases[(first + i) / repeats % biases.size()];
    }
  }
  return result;
}

void check_norm(Random& random, const NormSpec& spec, const Tensor& input) {
  const Tensor weight = optional_parameter(random, last_size(input));
  const Tensor bias = optional_parameter(random, last_size(input));
  const Tensor output = random.output(input.shape(), random.type());
  SCOPED_TRACE(describe(input));
  run_planned(random, [&](int workers) {
    return NormCall(spec, input.view(), weight.view(), bias.view(), output.view(), workers);
  });
  expect_result("output", output, reference_norm(spec, input, weight, bias, last_size(input), 1),
                DataType::f32, 1);
}

void check_group_norm(Random& random, Index groups, const Tensor& input, const Tensor& output) {
  const GroupNormSpec spec{groups, 1e-5F};
  const Index channels = input.shape()[1];
  const Index pixels = element_count(input.shape()) / larger(1, input.shape()[0] * channels);
  const Tensor weight = optional_parameter(random, channels);
  const Tensor bias = optional_parameter(random, channels);
  SCOPED_TRACE(join(describe(input), ", groups ", groups));
  run_planned(random, [&](int workers) {
    return GroupNormCall(spec, input.view(), weight.view(), bias.view(), output.view(), workers);
  });
  const Index length = channels / groups * pixels;
  expect_result("output", output,
                reference_norm({true, spec.epsilon}, input, weight, bias, length, pixels),
                DataType::f32, 1);
}

void check_softmax(Random& random, const SoftmaxSpec& spec, const Tensor& input) {
  const Index length = last_size(input);
  Values expected = input.values();
  for (Index first = 0; first < std::ssize(expected); first += length) {
    double* x = expected.data() + first;
    double maximum = std::numeric_limits<double>::lowest();
    double total = 0;
    for (Index i = 0; i < length; ++i) maximum = std::fmax(maximum, x[i]);
    for (Index i = 0; i < length; ++i) total += std::exp(x[i] - maximum);
    for (Index i = 0; i < length; ++i) {
      x[i] = x[i] - maximum - std::log(total);
      if (!spec.logarithm) x[i] = std::exp(x[i]);
      if (total == 0 && spec.zeroes_masked_rows) x[i] = 0;
    }
  }
  const Tensor output = random.output(input.shape(), random.type());
  SCOPED_TRACE(describe(input));
  run_planned(random,
              [&](int workers) { return SoftmaxCall(spec, input.view(), output.view(), workers); });
  expect_result("output", output, expected, DataType::f32, spec.logarithm ? 1 : 0);
}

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

TEST(Norm, MatchesTheDefinition) {
  for_each_seed(60, [](Random& random) {
    const NormSpec spec{!random.one_in(3), 1e-5F};
    check_norm(random, spec, random.input(summable_shape(random, 1), random.type()));
  });
}

TEST(GroupNorm, MatchesTheDefinition) {
  for_each_seed(60, [](Random& random) {
    const Dims shape = summable_shape(random, 2);
    Index groups = random.between(1, larger(shape[1], 1));
    while (shape[1] % groups != 0) --groups;
    const Tensor input = random.input(shape, random.type());
    check_group_norm(random, groups, input, random.output(shape, random.type()));
  });
}

TEST(Softmax, MatchesTheDefinition) {
  for_each_seed(60, [](Random& random) {
    const SoftmaxSpec spec{random.one_in(2), random.one_in(2)};
    const Dims shape = summable_shape(random, 1);
    const DataType type = random.type();
    check_softmax(random, spec, random.input(shape, type, random.pick({1, 100})));
  });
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

TEST(Norm, SurvivesALargeMean) {
  Random random(1);
  for (int repeat = 0; repeat < 3; ++repeat) {
    check_norm(random, {true, 1e-5F}, Tensor({4}).assign({40000, 40001, 40002, 40003}));
    check_norm(random, {true, 1e-5F}, around(1e6, random, {2, 777}, {777, 1}));
    check_norm(random, {true, 1e-5F}, Tensor({100}).fill(0x1p70));
  }
  const Dims shape{1, 6, 7000};
  for (const Dims& strides : {Dims{0, 1, 6}, Dims{0, 7000, 1}}) {
    check_group_norm(random, 2, around(1e6, random, shape, strides),
                     Tensor(shape, DataType::f32, strides));
  }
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

TEST(Norm, NanAndInfinityStayInTheirRows) {
  Random random(1);
  const Dims shape{5, 1, 37};
  Values values = random.values(element_count(shape));
  values[3] = std::nan("");
  values[37 + 36] = infinity;
  values[2 * 37 + 20] = -infinity;
  std::fill_n(&values[Index{3} * 37], 37, -infinity);
  const Tensor input = Tensor(shape).assign(values);
  for (const bool option : {false, true}) {
    check_norm(random, {option, 1e-5F}, input);
    check_softmax(random, {option, false}, input);
    check_softmax(random, {option, true}, input);
    check_reduction(random, {option}, input, {5, 1, 1});
    check_reduction(random, {option}, input, {1, 1, 37});
  }
  check_group_norm(random, 1, input, Tensor(shape));
}

TEST(Norm, IsTheSameOnAnyThreads) {
  Random random(1);
  const Dims shape{1, 40, 1000};
  const NormSpec norm{true, 1e-5F};
  const GroupNormSpec group_norm{4, 1e-5F};
  const SoftmaxSpec softmax;
  const ReductionSpec mean;
  for (const Dims& strides : {Dims{0, 1, 40}, Dims{0, 1000, 1}}) {
    const Tensor input = around(1, random, shape, strides);
    const Tensor output(shape, DataType::f32, strides);
    const Tensor means({1, 40, 1});
    expect_same_on_any_team(random, output, [&](int workers) {
      return NormCall(norm, input.view(), {}, {}, output.view(), workers);
    });
    expect_same_on_any_team(random, output, [&](int workers) {
      return GroupNormCall(group_norm, input.view(), {}, {}, output.view(), workers);
    });
    expect_same_on_any_team(random, output, [&](int workers) {
      return SoftmaxCall(softmax, input.view(), output.view(), workers);
    });
    expect_same_on_any_team(random, means, [&](int workers) {
      return ReductionCall(mean, input.view(), means.view(), workers);
    });
    check_reduction(random, mean, input, means.shape());
  }
}

TEST(Norm, NamesTheBadArgument) {
  const Tensor tensor({2, 6});
  const Tensor other({2, 5});
  const TensorView& good = tensor.view();
  const TensorView& bad = other.view();
  expect_error([&] { NormCall({}, good, {}, {}, bad, 1); }, {"output"});
  expect_error([&] { NormCall({}, good, bad, {}, good, 1); }, {"weight"});
  expect_error([&] { GroupNormCall({2}, good, {}, bad, good, 1); }, {"bias"});
  expect_error([&] { GroupNormCall({4}, good, {}, {}, good, 1); }, {"input", "4 groups"});
  expect_error([&] { GroupNormCall({0}, good, {}, {}, good, 1); }, {"groups"});
  expect_error([&] { SoftmaxCall({}, {}, good, 1); }, {"input"});
  expect_error([&] { ReductionCall({}, good, bad, 1); }, {"output"});
}

}  // namespace
}  // namespace treadle::test
