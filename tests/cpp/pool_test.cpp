// Pooling, against its definition in f64.
#include "treadle/pool.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/fail.hpp"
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
  const Index end = size + spec.padding_end[axis];
  const Index stride = spec.stride[axis];
  const Index reach = (spec.kernel[axis] - 1) * spec.dilation[axis] + 1;
  const Index overhang = spec.ceil_mode ? stride - 1 : 0;
  std::vector<AxisWindow> windows;
  for (Index start = -padding; start < size && start + reach <= end + overhang; start += stride) {
    AxisWindow& window = windows.emplace_back();
    for (Index at = start; at < start + reach; at += spec.dilation[axis]) {
      const bool is_inside = at >= 0 && at < size;
      if (is_inside) window.positions.push_back(at);
      if (spec.counts_padding ? at < end : is_inside) ++window.count;
    }
  }
  return windows;
}

struct Pooled {
  Dims shape;
  Values values;
  Values indices;
};

/// Both the maximum and the average of a box can be taken one axis at a time. With the last axis
/// first, ties fall as they would row by row.
Pooled reference_pool(const PoolSpec& spec, const Tensor& input) {
  const bool is_max = spec.kind == PoolKind::max;
  Pooled from{input.shape(), input.values(), Values(element_count(input.shape()))};
  const Index pixels = dense_strides(from.shape)[1];
  for (Index i = 0; i < std::ssize(from.indices); ++i) from.indices[i] = double(i % pixels);
  for (int axis = from.shape.rank() - 1; axis >= 2; --axis) {
    const std::vector<AxisWindow> windows = axis_windows(spec, axis - 2, from.shape[axis]);
    const Index inner = dense_strides(from.shape)[axis];
    Pooled to{from.shape, {}, {}};
    for (Index first = 0; first < std::ssize(from.values); first += from.shape[axis] * inner) {
      for (const AxisWindow& window : windows) {
        for (Index i = 0; i < inner; ++i) {
          double result = is_max ? -infinity : 0;
          double index = -1;
          for (const Index position : window.positions) {
            const Index at = first + position * inner + i;
            const double x = from.values[at];
            if (!is_max) {
              result += x;
            } else if (std::isnan(x) || x > result || index < 0) {
              result = x;
              index = from.indices[at];
            }
          }
          to.values.push_back(is_max ? result : result / static_cast<double>(window.count));
          to.indices.push_back(index);
        }
      }
    }
    to.shape[axis] = std::ssize(windows);
    from = std::move(to);
  }
  return from;
}

Values maximum_gradient(const Dims& input, const Pooled& pooled, const Values& gradients) {
  Values result(element_count(input));
  const Index inputs = dense_strides(input)[1];
  const Index outputs = dense_strides(pooled.shape)[1];
  for (Index i = 0; i < std::ssize(gradients); ++i) {
    if (pooled.indices[i] >= 0)
      result[i / outputs * inputs + Index(pooled.indices[i])] += gradients[i];
  }
  return result;
}

Values average_gradient(const PoolSpec& spec, const Dims& input, Dims shape, Values gradients) {
  for (int axis = 2; axis < shape.rank(); ++axis) {
    const std::vector<AxisWindow> windows = axis_windows(spec, axis - 2, input[axis]);
    shape[axis] = input[axis];
    const Index inner = dense_strides(shape)[axis];
    Values spread(element_count(shape));
    const double* next = gradients.data();
    for (Index first = 0; first < std::ssize(spread); first += shape[axis] * inner) {
      for (const AxisWindow& window : windows) {
        for (Index i = 0; i < inner; ++i) {
          const double share = *next++ / static_cast<double>(window.count);
          for (const Index position : window.positions)
            spread[first + position * inner + i] += share;
        }
      }
    }
    gradients = std::move(spread);
  }
  return gradients;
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
            random.one_in(2),
            sizes};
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
        spec.padding_end[axis] = random.pick({spec.padding[axis], random.between(0, kernel - 1)});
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

/// Now and then makes one of its values NaN or infinite. Returns them all.
Values with_special_value(Random& random, Tensor& tensor) {
  Values values = tensor.values();
  if (values.empty() || !random.one_in(3)) return values;
  values[random.between(0, std::ssize(values) - 1)] = random.pick({NAN, NAN, infinity, -infinity});
  return tensor.assign(values).values();
}

void check_pool_backward(Random& random, const Pool& pool, const Dims& shape,
                         const Pooled& expected, const Tensor& indices) {
  Tensor gradient = input_image(random, expected.shape, random.type(), PoolCase::layout(random));
  const Values values = with_special_value(random, gradient);
  const Tensor result = output_image(random, shape, random.type(), PoolCase::layout(random));
  run_on_scratch(
      random, [&](int workers) { return pool.scratch_bytes(shape, workers, Pass::backward); },
      [&](const Context& context) {
        pool.backward(gradient.view(), indices.view(), result.view(), context);
      });
  expect_result("input_gradient", result,
                indices.given() ? maximum_gradient(shape, expected, values)
                                : average_gradient(pool.spec(), shape, expected.shape, values),
                DataType::f32, 0.1);
}

void check_pool(Random& random, const Pool& pool, const Tensor& input) {
  const PoolSpec& spec = pool.spec();
  SCOPED_TRACE(join("kind ", static_cast<int>(spec.kind), ", input ", describe(input), ", kernel ",
                    spec.kernel, ", stride ", spec.stride, ", dilation ", spec.dilation,
                    ", padding ", spec.padding, spec.padding_end,
                    spec.ceil_mode ? ", ceil mode" : ""));
  const Pooled expected = reference_pool(spec, input);
  ASSERT_EQ(pool.output_shape(input.shape()), expected.shape);
  const auto check_forward = [&](const Tensor& indices) {
    const Tensor output =
        output_image(random, expected.shape, random.type(), PoolCase::layout(random));
    run_on_scratch(
        random, [&](int workers) { return pool.scratch_bytes(input.shape(), workers); },
        [&](const Context& context) {
          pool.forward(input.view(), output.view(), context, indices.view());
        });
    if (spec.kind == PoolKind::max) {
      EXPECT_TRUE(same_values(output.values(), rounded(expected.values, output.type())));
    }
    expect_result("output", output, expected.values, DataType::f32, 0.1);
  };
  Tensor indices;
  check_forward(indices);
  if (spec.kind == PoolKind::max) {
    indices = output_image(random, expected.shape, random.pick({DataType::s32, DataType::s64}),
                           PoolCase::layout(random));
    check_forward(indices);
    EXPECT_TRUE(same_values(indices.values(), expected.indices)) << describe(indices);
    EXPECT_TRUE(indices.written_exactly());
  }
  check_pool_backward(random, pool, input.shape(), expected, indices);
}

TEST(Pool, MatchesTheReference) {
  for_each_seed(90, [](Random& random) {
    PoolCase drawn(random);
    if (random.one_in(3))
      drawn.input.assign(random.integers(element_count(drawn.input.shape()), 2));  // Ties.
    with_special_value(random, drawn.input);
    check_pool(random, Pool(drawn.spec), drawn.input);
  });
}

// More taps than one piece holds, and as many outputs that read one input.
TEST(Pool, LongWindowsOverlap) {
  Random random(1);
  for (const PoolKind kind : {PoolKind::max, PoolKind::average}) {
    check_pool(random, Pool({kind, {600}, {1}, {}, {300}}),
               Tensor({1, 1, 700}).assign(random.integers(700, 90)));
  }
  // The first piece of taps finds only padding.
  check_pool(random, Pool({PoolKind::max, {3, 300}, {}, {}, {1, 0}}),
             Tensor({1, 2, 2, 300}).fill(-infinity));
}

Values pooled(const PoolSpec& spec, const Values& line, const Tensor& indices = {}) {
  const Pool pool(spec);
  const Tensor input = Tensor({1, 1, std::ssize(line)}).assign(line);
  const Tensor output(pool.output_shape(input.shape()));
  pool.forward(input.view(), output.view(), {}, indices.view());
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

TEST(Pool, TheIndexIsOfTheFirstMaximumOrTheLastNan) {
  const double lowest = -infinity;
  const Tensor indices({1, 1, 5}, DataType::s64);
  for (const Tensor& wanted : {Tensor(), indices}) {
    EXPECT_TRUE(same_values(
        pooled({.kernel = {2}}, {NAN, NAN, NAN, 1, 1, NAN, lowest, lowest, 2, 2}, wanted),
        {NAN, NAN, NAN, lowest, 2}));
  }
  EXPECT_EQ(indices.values(), (Values{1, 2, 5, 6, 8}));
}

TEST(Pool, AnIndexOutsideItsWindowGetsNoGradient) {
  const Tensor indices = Tensor({1, 1, 4}, DataType::s64).assign({1, 0, -1, 1e6});
  const Tensor result({1, 1, 8});
  Pool({.kernel = {2}}).backward(Tensor({1, 1, 4}).fill(1).view(), indices.view(), result.view());
  EXPECT_EQ(result.values(), (Values{0, 1, 0, 0, 0, 0, 0, 0}));
}

TEST(Pool, AnAverageOfAMillionPixelsIsAccurateInLittleScratch) {
  Random random(1);
  const Dims shape{1, 1, is_small() ? 50 : 1000, 1000};
  Values values = random.values(element_count(shape));
  for (double& value : values) value += 2;
  const Pool pool({PoolKind::average, {shape[2], shape[3]}});
  const Tensor output({1, 1, 1, 1});
  pool.forward(Tensor(shape).assign(values).view(), output.view());
  const Values sum = multiply(values, Values(values.size(), 1), 1, std::ssize(values), 1);
  expect_result("output", output, {sum[0] / static_cast<double>(values.size())}, DataType::f32, 0);
  EXPECT_LT(pool.scratch_bytes(shape, 1), 1U << 20);
  EXPECT_LT(pool.scratch_bytes(shape, 1, Pass::backward), 1U << 20);
}

TEST(ThreadsOfPool, ForkAndAreTheSameToTheBit) {
  Random random(1);
  for (const PoolKind kind : {PoolKind::max, PoolKind::average}) {
    const Pool pool({kind, {3, 3}, {2, 2}});
    const Tensor input = input_image(random, {2, 50, 23, 25}, random.type(), ImageLayout::mixed);
    Tensor output({2, 50, 11, 12});
    Tensor gradient(input.shape());
    const Tensor indices = kind == PoolKind::max ? Tensor(output.shape(), DataType::s64) : Tensor();
    EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
      output.erase();
      pool.forward(input.view(), output.view(), context, indices.view());
      return output.values();
    }));
    EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
      gradient.erase();
      pool.backward(output.view(), indices.view(), gradient.view(), context);
      return gradient.values();
    }));
  }
}

TEST(Pool, RefusesBadInput) {
  using enum PoolKind;
  const auto expect_spec_error = [](const PoolSpec& spec, std::string_view name) {
    expect_error([&] { Pool{spec}; }, {name, "expected"});
  };
  expect_spec_error({PoolKind{2}, {2}}, "kind");
  expect_spec_error({max, {}}, "kernel");
  expect_spec_error({max, {2, 0}}, "kernel");
  expect_spec_error({max, {2, 2}, {2}}, "stride");
  expect_spec_error({max, {3}, {}, {}, {2}}, "padding");
  expect_spec_error({.kernel = {3}, .padding_end = {3}}, "padding_end");
  expect_spec_error({average, {3}, {}, {2}}, "dilation");

  using Words = std::initializer_list<std::string_view>;
  const Tensor input({1, 2, 4, 4});
  const Tensor output({1, 2, 2, 2});
  const Tensor indices(output.shape(), DataType::s32);
  const auto refuse_forward = [&](const PoolSpec& spec, const Tensor& from, const Tensor& places,
                                  Words words) {
    expect_error([&] { Pool(spec).forward(from.view(), output.view(), {}, places.view()); }, words);
  };
  refuse_forward({max, {2}}, input, {}, {"input", "[1, 2, 4, 4]", "1 spatial"});
  refuse_forward({max, {5, 2}}, input, {}, {"input", "[1, 2, 4, 4]", "[5, 2]"});
  refuse_forward({average, {1, 1}}, Tensor({1, 2, 0, 4}), {}, {"input", "[1, 2, 0, 4]"});
  refuse_forward({max, {3, 3}}, input, {}, {"output", "[1, 2, 1, 1]"});
  refuse_forward({max, {1, 1}}, output, {}, {"output overlaps input"});
  refuse_forward({average, {2, 2}}, input, indices, {"indices", "none for an average"});
  refuse_forward({max, {2, 2}}, input, Tensor(output.shape()), {"indices has type f32", "s64"});
  refuse_forward({max, {2, 2}}, input, Tensor({8}, DataType::s64), {"indices", "[1, 2, 2, 2]"});
  refuse_forward({max, {1, 1}, {40'000, 40'000}},
                 input.viewed_as({1, 2, 50'000, 50'000}, {0, 0, 0, 0}), indices,
                 {"indices", "2^31"});

  const auto refuse_backward = [&](const PoolSpec& spec, const Tensor& places, Words words) {
    expect_error([&] { Pool(spec).backward(output.view(), places.view(), input.view()); }, words);
  };
  refuse_backward({max, {2, 2}}, {}, {"indices is missing"});
  refuse_backward({average, {2, 2}}, indices, {"indices", "none for an average"});
  refuse_backward({average, {3, 3}}, {}, {"output_gradient", "[1, 2, 1, 1]"});
  refuse_backward({average, {2}}, {}, {"input_gradient", "1 spatial"});
  EXPECT_TRUE(input.untouched() && output.untouched() && indices.untouched());
}

TEST(Pool, TracesBothPasses) {
  const Pool pool({PoolKind::average, {2}});
  const Tensor input = Tensor({1, 1, 4}).fill(1);
  const Tensor output({1, 1, 2});
  const std::string lines = verbose_output([&] {
    pool.forward(input.view(), output.view());
    pool.backward(output.view(), {}, input.view());
  });
  for (const char* words : {"pool forward", "pool backward", "kind=average input=[1, 1, 4]"}) {
    EXPECT_NE(lines.find(words), std::string::npos) << lines;
  }
}

}  // namespace
}  // namespace treadle::test
