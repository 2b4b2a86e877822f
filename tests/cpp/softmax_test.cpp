// Both passes of softmax and its logarithm, against their definitions in f64.
#include "treadle/softmax.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "base/fail.hpp"
#include "norm_case.hpp"
#include "support/calls.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

/// Calls `body` with the numbers of each row's elements.
template <class Body>
void for_each_softmax_row(const SoftmaxSpec& spec, const Dims& shape, const Body& body) {
  const int axis = (spec.axis + shape.rank()) % shape.rank();
  const Index step = dense_strides(shape)[axis];
  std::vector<Index> row(shape[axis]);
  for (Index first = 0, count = element_count(shape); first < count; ++first) {
    if (first / step % shape[axis] != 0) continue;
    for (Index i = 0; i < shape[axis]; ++i) row[i] = first + i * step;
    body(row);
  }
}

void check_softmax(Random& random, const SoftmaxSpec& spec, const Tensor& input) {
  SCOPED_TRACE(join(describe(input), ", axis ", spec.axis));
  const Softmax softmax(spec);
  const Dims& shape = input.shape();
  Values y = input.values();
  std::vector<bool> is_zeroed(y.size());
  for_each_softmax_row(spec, shape, [&](const std::vector<Index>& row) {
    double maximum = std::numeric_limits<double>::lowest();
    double total = 0;
    for (const Index i : row) maximum = std::fmax(maximum, y[i]);
    for (const Index i : row) total += std::exp(y[i] - maximum);
    for (const Index i : row) {
      y[i] = y[i] - maximum - std::log(total);
      if (!spec.logarithm) y[i] = std::exp(y[i]);
      is_zeroed[i] = total == 0 && spec.zeroes_masked_rows;
      if (is_zeroed[i]) y[i] = 0;
    }
  });
  const Tensor output = random.output(shape, random.type());
  run_on_scratch(
      random, [&](int workers) { return softmax.scratch_bytes(shape, workers); },
      [&](const Context& context) { softmax.forward(input.view(), output.view(), context); });
  expect_result("output", output, y, DataType::f32, spec.logarithm ? 1 : 0);

  y = output.values();
  const Tensor output_gradient = random.input(shape, random.type());
  Values g = output_gradient.values();
  for_each_softmax_row(spec, shape, [&](const std::vector<Index>& row) {
    double total = 0;
    for (const Index i : row) total += spec.logarithm ? g[i] : g[i] * y[i];
    for (const Index i : row) {
      g[i] = spec.logarithm ? g[i] - std::exp(y[i]) * total : y[i] * (g[i] - total);
      if (is_zeroed[i]) g[i] = 0;
    }
  });
  const Tensor input_gradient = random.output(shape, random.type());
  run_on_scratch(
      random, [&](int workers) { return softmax.scratch_bytes(shape, workers, Pass::backward); },
      [&](const Context& context) {
        softmax.backward(output_gradient.view(), output.view(), input_gradient.view(), context);
      });
  expect_result("input_gradient", input_gradient, g, DataType::f32,
                spec.logarithm ? 1 : largest_magnitude(y));
}

TEST(Softmax, MatchesTheDefinition) {
  for_each_seed(60, [](Random& random) {
    const Dims shape = summable_shape(random, 1);
    const auto any_axis = static_cast<int>(random.between(-shape.rank(), shape.rank() - 1));
    const SoftmaxSpec spec{random.one_in(2), random.one_in(2), random.pick({-1, any_axis})};
    const DataType type = random.type();
    check_softmax(random, spec, random.input(shape, type, random.pick({1, 100})));
  });
}

TEST(Softmax, NanAndInfinityStayInTheirRows) {
  Random random(1);
  const Dims shape{21, 37};
  Values values = random.values(element_count(shape));
  values[3] = std::nan("");
  values[37 + 36] = infinity;
  values[2 * 37 + 20] = -infinity;
  std::fill_n(&values[Index{3} * 37], 37, -infinity);
  const Tensor rows = Tensor(shape).assign(values);
  const Tensor columns = Tensor({37, 21}).assign(transpose(values, 21, 37));
  for (const bool logarithm : {false, true}) {
    for (const bool zeroes : {false, true}) {
      check_softmax(random, {logarithm, zeroes}, rows);
      check_softmax(random, {logarithm, zeroes, 0}, columns);
    }
  }
}

TEST(Softmax, AMaskedRowZeroesEvenAnInfiniteGradient) {
  for (const Index length : {5, 40}) {
    for (const bool logarithm : {false, true}) {
      const Tensor zeros = Tensor({2, length}).fill(0);
      const Tensor output_gradient = Tensor({2, length}).fill(infinity);
      const Tensor input_gradient({2, length});
      Softmax({.logarithm = logarithm, .zeroes_masked_rows = true})
          .backward(output_gradient.view(), zeros.view(), input_gradient.view());
      EXPECT_EQ(input_gradient.values(), zeros.values());
    }
  }
}

TEST(Softmax, ALogarithmNearZeroKeepsItsDigits) {
  constexpr Index length = 30;
  Values values(length * 20, -20);
  std::fill_n(values.end() - 20, 20, 0);
  const Tensor input = Tensor({length, 20}).assign(values);
  // Vectors run along the first view's rows, and across the second's.
  for (const Dims& shape : {Dims{length, 1}, Dims{length, 20}}) {
    const Tensor output(shape);
    Softmax({.logarithm = true, .axis = 0})
        .forward(input.viewed_as(shape, {20, 1}).view(), output.view());
    const double expected = -std::log1p((length - 1) * std::exp(-20));
    EXPECT_TRUE(is_close({output.values().back()}, {expected}, f32_accuracy));
  }
}

TEST(Softmax, ShortRowsMayBeAloneOrOverlap) {
  for_each_seed(20, [](Random& random) {
    const Tensor line = Tensor({30}).assign(random.values(30));
    const Dims shape{random.pick<Index>({1, 20}), random.between(1, 9)};
    check_softmax(random, {.logarithm = random.one_in(2)}, line.viewed_as(shape, {1, 1}));
  });
}

TEST(Softmax, ARowIsTheSameAloneAsInABatch) {
  Random random(1);
  for (const Index length : {3, 21, 24, 25, 100}) {
    const Tensor batch = Tensor({40, length}).assign(random.values(40 * length));
    const Tensor together({40, length});
    const Tensor alone({1, length});
    Softmax().forward(batch.view(), together.view());
    Softmax().forward(batch.viewed_as({1, length}, {length, 1}).view(), alone.view());
    EXPECT_TRUE(same_bits(alone.values(), together.viewed_as({1, length}, {length, 1}).values()));
  }
}

TEST(Softmax, IsTheSameOnAnyThreadsAndInPlace) {
  Random random(1);
  const Dims shape{40, 500};
  const Values x = random.values(element_count(shape));
  const Values g = random.values(element_count(shape));
  for (const int axis : {0, 1}) {
    const Softmax softmax({.axis = axis});
    const auto both_passes = [&](const Context& context, bool is_in_place) {
      const Tensor input = Tensor(shape).assign(x);
      const Tensor output_gradient = Tensor(shape).assign(g);
      const Tensor output = is_in_place ? input : Tensor(shape);
      const Tensor input_gradient = is_in_place ? output_gradient : Tensor(shape);
      softmax.forward(input.view(), output.view(), context);
      softmax.backward(output_gradient.view(), output.view(), input_gradient.view(), context);
      return input_gradient.values();
    };
    EXPECT_TRUE(expect_same_on_any_threads(
        random, [&](const Context& context) { return both_passes(context, false); }));
    EXPECT_TRUE(same_bits(both_passes({}, true), both_passes({}, false)));
  }
}

TEST(Softmax, NamesTheBadArgumentAndTraces) {
  const Tensor input = Tensor({6, 6}).fill(1);
  const Tensor output({6, 6});
  const Tensor other({6, 5});
  const TensorView& x = input.view();
  const TensorView& y = output.view();
  const Softmax softmax;
  expect_error([&] { softmax.forward({}, y); }, {"input is missing"});
  expect_error([&] { softmax.forward(x, other.view()); }, {"output", "[6, 5]", "[6, 6]"});
  expect_error([&] { softmax.forward(output.viewed_as({6, 6}, {1, 6}).view(), y); },
               {"output overlaps input"});
  expect_error([&] { Softmax({.axis = 2}).forward(x, y); }, {"input", "axis 2"});
  expect_error([&] { Softmax({.axis = -3}).scratch_bytes({6, 6}, 1); }, {"input", "axis -3"});
  expect_error([&] { softmax.backward(other.view(), x, y); }, {"output_gradient", "[6, 5]"});
  expect_error([&] { softmax.backward(x, y, y); }, {"input_gradient overlaps output"});
  EXPECT_TRUE(output.untouched());
  const std::string trace = verbose_output([&] {
    softmax.forward(x, y);
    softmax.backward(x, x, y);
  });
  EXPECT_NE(trace.find("softmax forward"), std::string::npos) << trace;
  EXPECT_NE(trace.find("softmax backward"), std::string::npos) << trace;
}

}  // namespace
}  // namespace treadle::test
