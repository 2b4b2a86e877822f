// Pooling, against its definition in f64.
#include "ops/pool/pool.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "conv_case.hpp"
#include "support/calls.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

/// The positions of one window along one axis, and what it adds to the divisor of an average.
struct AxisWindow {
  std::vector<Index> positions;
  Index count = 0;
};

std::vector<AxisWindow> axis_windows(const PoolSpec& spec, int axis, Index size) {
  const Index padding = spec.padding[axis];
  const Index stride = spec.stride[axis];
  const Index reach = (spec.kernel[axis] - 1) * spec.dilation[axis] + 1;
  const Index overhang = spec.ceil_mode ? stride - 1 : 0;
  std::vector<AxisWindow> windows;
  for (Index start = -padding; start < size && start + reach <= size + padding + overhang;
       start += stride) {
    AxisWindow& window = windows.emplace_back();
    for (Index at = start; at < start + reach; at += spec.dilation[axis]) {
      const bool is_inside = at >= 0 && at < size;
      if (is_inside) window.positions.push_back(at);
      if (spec.counts_padding ? at < size + padding : is_inside) ++window.count;
    }
  }
  return windows;
}

/// Both the maximum and the average of a box can be taken one axis at a time.
Values reference_pool(const PoolSpec& spec, const Tensor& input, Dims& shape) {
  const bool is_max = spec.kind == PoolKind::max;
  Values values = input.values();
  shape = input.shape();
  for (int axis = 2; axis < shape.rank(); ++axis) {
    const std::vector<AxisWindow> windows = axis_windows(spec, axis - 2, shape[axis]);
    const Index inner = dense_strides(shape)[axis];
    Values pooled;
    for (Index first = 0; first < std::ssize(values); first += shape[axis] * inner) {
      for (const AxisWindow& window : windows) {
        for (Index i = 0; i < inner; ++i) {
          double result = is_max ? -infinity : 0;
          for (const Index position : window.positions) {
            const double x = values[first + position * inner + i];
            result = !is_max ? result + x : std::isnan(x) || x > result ? x : result;
          }
          pooled.push_back(is_max ? result : result / static_cast<double>(window.count));
        }
      }
    }
    shape[axis] = std::ssize(windows);
    values = std::move(pooled);
  }
  return values;
}

struct PoolCase {
  /// Redraws until the input holds a window and the reference is affordable.
  explicit PoolCase(Random& random) {
    Dims sizes = random.pick({Dims{0}, Dims{0, 0}, Dims{0, 0, 0}});
    spec = {random.pick({PoolKind::max, PoolKind::average}),
            sizes,
            sizes,
            sizes,
            sizes,
            random.one_in(2),
            random.one_in(2)};
    const Index widest = random.one_in(4) ? 1500 / (1 + 30 * (sizes.rank() - 1)) : 5;
    Dims shape;
    bool fits = false;
    while (!fits) {
      for (int axis = 0; axis < sizes.rank(); ++axis) {
        sizes[axis] = random.between(1, widest + random.pick({3, 20, 300}));
        const Index kernel = spec.kernel[axis] = random.between(1, widest);
        spec.stride[axis] = random.pick<Index>({1, 2, kernel, random.between(1, kernel + 3)});
        spec.dilation[axis] = spec.kind == PoolKind::max ? random.pick({1, 1, 2, 5}) : 1;
        spec.padding[axis] = random.between(0, kernel / 2);
      }
      const Index channels = random.pick({random.between(1, 9), random.between(1, 80),
                                          64 * random.between(1, 5) + random.between(-1, 1)});
      shape = image_shape(random.between(1, 3), channels, sizes);
      fits = element_count(shape) * (widest + 100) <= work_limit() / 3;
      for (int axis = 0; fits && axis < sizes.rank(); ++axis) {
        fits = !axis_windows(spec, axis, sizes[axis]).empty();
      }
    }
    if (random.one_in(30)) shape[static_cast<int>(random.between(0, 1))] = 0;
    input = input_image(random, shape, random.type(), layout(random));
  }

  static ImageLayout layout(Random& random) {
    return random.pick({ImageLayout::channels_last, ImageLayout::mixed});
  }

  PoolSpec spec;
  Tensor input;
};

void check_pool(Random& random, const PoolSpec& spec, const Tensor& input) {
  SCOPED_TRACE(join("kind ", static_cast<int>(spec.kind), ", input ", describe(input), ", kernel ",
                    spec.kernel, ", stride ", spec.stride, ", dilation ", spec.dilation,
                    ", padding ", spec.padding, spec.ceil_mode ? ", ceil mode" : ""));
  Dims shape;
  const Values expected = reference_pool(spec, input, shape);
  ASSERT_EQ(pooled_shape(spec, input.shape()), shape);
  const Tensor output = output_image(random, shape, random.type(), PoolCase::layout(random));
  run_planned(random,
              [&](int workers) { return PoolCall(spec, input.view(), output.view(), workers); });
  if (spec.kind == PoolKind::max) {
    EXPECT_TRUE(same_values(output.values(), rounded(expected, output.type())));
  }
  expect_result("output", output, expected, DataType::f32, 0.1);
}

TEST(Pool, MatchesTheReference) {
  for_each_seed(90, [](Random& random) {
    PoolCase drawn(random);
    Values values = drawn.input.values();
    if (random.one_in(3) && !values.empty()) {
      const Index place = random.between(0, std::ssize(values) - 1);
      values[place] = random.pick({NAN, NAN, infinity, -infinity});
      drawn.input.assign(values);
    }
    check_pool(random, drawn.spec, drawn.input);
  });
}

Values pooled(const PoolSpec& spec, const Values& line) {
  const Tensor input = Tensor({1, 1, std::ssize(line)}).assign(line);
  const Tensor output(pooled_shape(completed(spec), input.shape()));
  Random random(1);
  run_planned(random,
              [&](int workers) { return PoolCall(spec, input.view(), output.view(), workers); });
  return output.values();
}

TEST(Pool, EdgesAreAsInPyTorch) {
  const Values line{6, 12, 18, 24, 30, 36};
  PoolSpec spec{.kind = PoolKind::average, .kernel = {3}, .stride = {2}, .padding = {1}};
  EXPECT_EQ(pooled(spec, line), (Values{6, 18, 30}));
  spec.ceil_mode = true;
  EXPECT_EQ(pooled(spec, line), (Values{6, 18, 30, 18}));
  spec.counts_padding = false;
  EXPECT_EQ(pooled(spec, line), (Values{9, 18, 30, 36}));
  // The stride is the kernel by default, and no window starts in the padding at the end.
  EXPECT_EQ(pooled({.kernel = {2}, .padding = {1}, .ceil_mode = true}, {-1, -2, -3}),
            (Values{-1, -2}));
}

TEST(Pool, TheMaximumOfNanIsNan) {
  const double lowest = -infinity;
  EXPECT_TRUE(same_values(pooled({.kernel = {2}}, {NAN, NAN, NAN, 1, 1, NAN, lowest, lowest}),
                          {NAN, NAN, NAN, lowest}));
}

TEST(Pool, AnAverageOfAMillionPixelsIsAccurateInLittleScratch) {
  Random random(1);
  const Dims shape{1, 1, is_small() ? 50 : 1000, 1000};
  Values values = random.values(element_count(shape));
  for (double& value : values) value += 2;
  const PoolSpec spec{PoolKind::average, {shape[2], shape[3]}};
  const Tensor input = Tensor(shape).assign(values);
  const Tensor output({1, 1, 1, 1});
  const auto plan = [&](int workers) {
    return PoolCall(spec, input.view(), output.view(), workers);
  };
  run_planned(random, plan);
  const Values sum = multiply(values, Values(values.size(), 1), 1, std::ssize(values), 1);
  expect_result("output", output, {sum[0] / static_cast<double>(values.size())}, DataType::f32, 0);
  EXPECT_LT(plan(1).needs().scratch_bytes(), 1 << 20);
}

TEST(ThreadsOfPool, ForkAndAreTheSameToTheBit) {
  Random random(1);
  for (const PoolKind kind : {PoolKind::max, PoolKind::average}) {
    const PoolSpec spec{kind, {3, 3}};
    const Tensor input = input_image(random, {2, 100, 24, 25}, random.type(), ImageLayout::mixed);
    const Tensor output({2, 100, 8, 8});
    expect_same_on_any_team(random, output, [&](int workers) {
      return PoolCall(spec, input.view(), output.view(), workers);
    });
  }
}

TEST(Pool, RefusesBadInput) {
  using enum PoolKind;
  const auto expect_spec_error = [](const PoolSpec& spec, std::string_view name) {
    expect_error([&] { completed(spec); }, {name, "expected"});
  };
  expect_spec_error({max, {}}, "kernel");
  expect_spec_error({max, {2, 0}}, "kernel");
  expect_spec_error({max, {2, 2}, {2}}, "stride");
  expect_spec_error({max, {3}, {}, {}, {2}}, "padding");
  expect_spec_error({average, {3}, {}, {2}}, "dilation");

  const Tensor input = Tensor({1, 2, 4, 4}).fill(1);
  const Tensor output({1, 2, 2, 2});
  const auto expect_call_error = [&](const PoolSpec& spec, const Tensor& from,
                                     std::initializer_list<std::string_view> words) {
    expect_error([&] { PoolCall(spec, from.view(), output.view(), 1); }, words);
  };
  expect_call_error({max, {2}}, input, {"input", "[1, 2, 4, 4]", "1 spatial"});
  expect_call_error({max, {5, 2}}, input, {"input", "[1, 2, 4, 4]", "[5, 2]"});
  expect_call_error({average, {1, 1}}, Tensor({1, 2, 0, 4}), {"input", "[1, 2, 0, 4]"});
  expect_call_error({max, {3, 3}}, input, {"output", "[1, 2, 1, 1]"});
  EXPECT_TRUE(output.untouched());
}

}  // namespace
}  // namespace treadle::test
