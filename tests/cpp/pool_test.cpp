// Pooling, against its definition in f64.
#include "ops/pool/pool.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "conv_case.hpp"
#include "support/allocations.hpp"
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
    const bool is_global = random.one_in(6);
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
    if (is_global) spec = {.kind = PoolKind::global_average};
    input = input_image(random, shape, random.type(), layout(random));
  }

  static ImageLayout layout(Random& random) {
    return random.pick({ImageLayout::channels_last, ImageLayout::mixed});
  }

  PoolSpec spec;
  Tensor input;
};

/// With every list filled in, for the reference.
PoolSpec spelled_out(const PoolSpec& spec, const Dims& input) {
  if (spec.kind != PoolKind::global_average) return spec;
  const Dims sizes = spatial_sizes(input);
  const auto repeated = [&](Index value) { return Dims{value, value, value}; };
  return {PoolKind::average, sizes, sizes, repeated(1), repeated(0)};
}

void check_pool(Random& random, const PoolSpec& spec, const Tensor& input) {
  SCOPED_TRACE(join("kind ", static_cast<int>(spec.kind), ", input ", describe(input), ", kernel ",
                    spec.kernel, ", stride ", spec.stride, ", dilation ", spec.dilation,
                    ", padding ", spec.padding, spec.ceil_mode ? ", ceil mode" : ""));
  Dims shape;
  const Values expected = reference_pool(spelled_out(spec, input.shape()), input, shape);
  const Pool pool(spec);
  ASSERT_EQ(pool.output_shape(input.shape()), shape);
  const Tensor output = output_image(random, shape, random.type(), PoolCase::layout(random));
  TestExecutor executor(random.pick({1, 2, 3, 8}), Schedule::in_turn);
  const GuardedBuffer scratch = nan_buffer(
      pool.needs_bound(input.shape(), executor.concurrency()).scratch_bytes(), random.edge());
  const Context context{.executor = &executor, .scratch = scratch.bytes()};
  EXPECT_EQ(allocations_in([&] { pool.forward(input.view(), output.view(), context); }), 0U);
  if (spec.kind == PoolKind::max) {
    EXPECT_TRUE(same_values(output.values(), rounded(expected, output.type())));
  }
  expect_result("output", output, expected, false, 0.1);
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
  const Tensor output(Pool(spec).output_shape(input.shape()));
  Pool(spec).forward(input.view(), output.view());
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

TEST(Pool, AGlobalAverageOfAMillionPixelsIsAccurateInLittleScratch) {
  Random random(1);
  const Dims shape{1, 1, is_small() ? 50 : 1000, 1000};
  Values values = random.values(element_count(shape));
  for (double& value : values) value += 2;
  const Pool pool({.kind = PoolKind::global_average});
  const Tensor input = Tensor(shape).assign(values);
  const Tensor output({1, 1, 1, 1});
  pool.forward(input.view(), output.view());
  const Values sum = multiply(values, Values(values.size(), 1), 1, std::ssize(values), 1);
  expect_result("output", output, {sum[0] / static_cast<double>(values.size())}, false, 0);
  EXPECT_LT(pool.needs_bound({256, 512, 1000, 1000}, 1).scratch_bytes(), 1 << 20);
}

TEST(ThreadsOfPool, ForkAndAreTheSameToTheBit) {
  Random random(1);
  for (const PoolKind kind : {PoolKind::max, PoolKind::average, PoolKind::global_average}) {
    const Pool pool({kind, kind == PoolKind::global_average ? Dims{} : Dims{3, 3}});
    const Tensor input = input_image(random, {2, 100, 24, 25}, random.type(), ImageLayout::mixed);
    EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
      const Tensor output(pool.output_shape(input.shape()));
      pool.forward(input.view(), output.view(), context);
      return output.values();
    }));
  }
}

TEST(Pool, RefusesBadInput) {
  using enum PoolKind;
  const auto expect_spec_error = [](const PoolSpec& spec, std::string_view name) {
    expect_error([&] { const Pool pool(spec); }, {name, "expected"});
  };
  expect_spec_error({max, {}}, "kernel");
  expect_spec_error({max, {2, 0}}, "kernel");
  expect_spec_error({max, {2, 2}, {2}}, "stride");
  expect_spec_error({max, {3}, {}, {}, {2}}, "padding");
  expect_spec_error({average, {3}, {}, {2}}, "dilation");
  expect_spec_error({global_average, {3}}, "kernel");

  const Tensor input = Tensor({1, 2, 4, 4}).fill(1);
  const Tensor output({1, 2, 2, 2});
  const auto expect_call_error = [&](const PoolSpec& spec, const Tensor& from,
                                     std::initializer_list<std::string_view> words) {
    expect_error([&] { Pool(spec).forward(from.view(), output.view()); }, words);
  };
  expect_call_error({max, {2}}, input, {"input", "[1, 2, 4, 4]", "1 spatial"});
  expect_call_error({max, {5, 2}}, input, {"input", "[1, 2, 4, 4]", "[5, 2]"});
  expect_call_error({global_average}, Tensor({1, 2, 0, 4}), {"input", "[1, 2, 0, 4]"});
  expect_call_error({max, {3, 3}}, input, {"output", "[1, 2, 1, 1]"});
  expect_call_error({max, {1, 1}}, output, {"output", "overlap"});
  EXPECT_TRUE(output.untouched());
}

}  // namespace
}  // namespace treadle::test
