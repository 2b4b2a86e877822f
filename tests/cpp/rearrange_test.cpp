#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "ops/rearrange/concat.hpp"
#include "ops/rearrange/copy.hpp"
#include "ops/rearrange/pad.hpp"
#include "ops/rearrange/resize.hpp"
#include "ops/scalar/indexing.hpp"
#include "rearrange_case.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

/// Now and then enough for several workers.
Index element_limit(Random& random) { return random.one_in(8) ? 60'000 : 2000; }

/// `plan(output, workers)` makes the call. Values that are only moved must be exact.
template <class Plan>
void expect_rearranged(Random& random, const Dims& shape, const Values& expected, const Plan& plan,
                       bool is_exact = true, std::optional<DataType> type = {}) {
  Tensor output = random.output(shape, type ? *type : random.type());
  SCOPED_TRACE(describe(output));
  const auto planned = [&](int workers) { return plan(output.view(), workers); };
  run_alone(planned);
  EXPECT_TRUE(is_close(output.values(), rounded(expected, output.type()),
                       is_exact ? 0 : accuracy(output.type()), 1));
  EXPECT_TRUE(output.written_exactly());
  expect_same_in_a_team(random, output, planned);
}

TEST(Rearrange, CopiesBetweenAnyLayouts) {
  for_each_seed(80, [](Random& random) {
    const Dims shape = random_shape(random, random.pick({1, 2, 3, 4, 8}), element_limit(random));
    const Tensor input = random.input(shape, random.type());
    expect_rearranged(random, shape, input.values(), [&](const TensorView& output, int workers) {
      return CopyCall(input.view(), output, workers);
    });
  });
}

TEST(Rearrange, LooksUpRows) {
  for_each_seed(30, [](Random& random) {
    const Index width = random.pick({0, 1, 5, 48, 130});
    const Tensor table = random.input({random.between(1, 3), 9, width}, random.type());
    const Index count = random.between(0, 300);
    const GatherSpec spec{.wraps = random.one_in(2)};
    std::vector<Index> rows(count);
    for (Index& row : rows) row = random.between(spec.wraps ? -9 : 0, 8);
    // The indices lie backwards in memory.
    const std::vector<Index> memory(rows.rbegin(), rows.rend());
    const ConstTensorView indices{
        memory.data() + larger(count - 1, 0), DataType::s64, {count}, {-1}};
    const Dims shape{table.shape()[0], count, width};
    const auto place = [&](int axis, Index i) { return axis == 1 ? (rows[i] + 9) % 9 : i; };
    expect_rearranged(
        random, shape, taken(table.values(), sources_of(shape, table.shape(), place)),
        [&](const TensorView& output, int workers) {
          return GatherCall(spec, table.view(), indices, output, workers);
        },
        true, table.type());
  });
}

TEST(Rearrange, ReportsAnIndexOutOfRange) {
  const Tensor table({1, 2, 3});
  const Tensor output({1, 2, 3});
  const Tensor wider({1, 2, 6});
  for (const auto& [wraps, wrong] : {std::pair{false, -1}, {false, 2}, {true, -3}, {true, 2}}) {
    const Index values[] = {1, wrong};
    const ConstTensorView indices{values, DataType::s64, {2}, {1}};
    const GatherSpec spec{wraps};
    const GatherCall call(spec, table.view(), indices, output.view(), 1);
    Worker alone(0, {}, nullptr, nullptr, nullptr);
    call.run(alone);
    expect_error([&] { call.check(); },
                 {join("index ", wrong, " is out of range"), wraps ? "-2 to 1" : "0 to 1"});
    expect_error([&] { GatherCall(spec, table.view(), indices, wider.view(), 1); },
                 {"output has shape"});
  }
}

TEST(Rearrange, Concatenates) {
  for_each_seed(40, [](Random& random) {
    const Index count = random.pick({1, 2, 3, 20});
    Dims shape = random_shape(random, random.between(1, 4), element_limit(random) / count);
    const auto axis = static_cast<int>(random.between(0, shape.rank() - 1));
    const Index longest = shape[axis];
    std::vector<Tensor> tensors;
    std::vector<ConstTensorView> inputs;
    std::vector<Values> values;
    Index length = 0;
    for (Index i = 0; i < count; ++i) {
      shape[axis] = random.between(0, 2 * longest);
      length += shape[axis];
      inputs.emplace_back(tensors.emplace_back(random.input(shape, random.type())).view());
      values.push_back(tensors.back().values());
    }
    shape[axis] = length;
    const Index runs = element_count(Dims({shape.begin(), shape.begin() + axis}));
    Values expected;
    for (Index run = 0; run < runs; ++run) {
      for (const Values& part : values) {
        const Index size = std::ssize(part) / runs;
        expected.insert(expected.end(), part.begin() + run * size, part.begin() + (run + 1) * size);
      }
    }
    expect_rearranged(random, shape, expected, [&](const TensorView& output, int workers) {
      return ConcatCall({axis}, inputs, output, workers);
    });
  });
}

TEST(Rearrange, Pads) {
  for_each_seed(80, [](Random& random) {
    using enum PadMode;
    const Dims sizes = random_shape(random, random.between(1, 4), element_limit(random) / 2);
    const Tensor input = random.input(sizes, random.type());
    PadSpec spec{sizes, random.pick({constant, reflect, replicate}), 0.3F};
    Dims shape = sizes;
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      const Index most = spec.mode == constant ? 3 : std::clamp<Index>(sizes[axis] - 1, 0, 3);
      const auto amount = [&] { return random.one_in(3) ? 0 : random.between(-1, most); };
      spec.before[axis] = amount();
      shape[axis] = larger(0, spec.before[axis] + sizes[axis] + amount());
      if (shape[axis] == 0) spec.before[axis] = 0;
    }
    const auto place = [&](int axis, Index i) -> Index {
      const Index at = i - spec.before[axis];
      const Index last = sizes[axis] - 1;
      if (at >= 0 && at <= last) return at;
      if (spec.mode == reflect) return at < 0 ? -at : 2 * last - at;
      return spec.mode == constant ? -1 : std::clamp<Index>(at, 0, last);
    };
    expect_rearranged(random, shape,
                      taken(input.values(), sources_of(shape, sizes, place), spec.value),
                      [&](const TensorView& output, int workers) {
                        return PadCall(spec, input.view(), output, workers);
                      });
  });
}

/// Where an output lies in the input, in f32 as in PyTorch.
double resized_place(const ResizeSpec& spec, double scale, Index inputs, Index outputs, Index i) {
  const auto ratio = [](Index a, Index b) { return static_cast<float>(a) / static_cast<float>(b); };
  const float step = scale > 0 ? static_cast<float>(1 / scale) : ratio(inputs, outputs);
  const auto x = static_cast<float>(i);
  if (spec.mode == ResizeMode::nearest_exact) return std::floor((x + 0.5F) * step);
  if (spec.mode == ResizeMode::nearest) return std::floor(x * step);
  if (inputs == outputs) return x;
  if (spec.aligns_corners) return outputs > 1 ? x * ratio(inputs - 1, outputs - 1) : 0;
  return std::max((x + 0.5F) * step - 0.5F, 0.0F);
}

TEST(Rearrange, Resizes) {
  for_each_seed(50, [](Random& random) {
    using enum ResizeMode;
    ResizeSpec spec{random.pick({nearest, nearest_exact, linear, linear})};
    spec.aligns_corners = spec.mode == linear && random.one_in(2);
    Dims shape = random_shape(random, random.between(3, 4), element_limit(random) / 5);
    Dims sizes = shape;
    for (int axis = 2; axis < shape.rank(); ++axis) {
      const double scale = random.pick({0.01, 0.3, 0.5, 1.0, 1.05, 1.7, 2.0, 2.05, 3.0});
      shape[axis] = larger(shape[axis], 1);
      sizes[axis] = larger(1, static_cast<Index>(static_cast<double>(shape[axis]) * scale));
      spec.scales[axis - 2] = random.one_in(2) ? scale : 0;
    }
    const Tensor input = random.input(shape, random.type());
    Values expected = input.values();
    for (int axis = 2; axis < shape.rank(); ++axis) {
      const Dims from = shape;
      shape[axis] = sizes[axis];
      const bool ignores_scale = spec.mode == nearest && shape.rank() == 4 &&
                                 sizes[2] + sizes[3] <= 128 &&
                                 (shape[axis] == from[axis] || shape[axis] == 2 * from[axis]);
      Values places(shape[axis]);
      for (Index i = 0; i < shape[axis]; ++i) {
        places[i] = resized_place(spec, ignores_scale ? 0 : spec.scales[axis - 2], from[axis],
                                  shape[axis], i);
      }
      const auto neighbours = [&](Index offset) {
        return taken(expected, sources_of(shape, from, [&](int along, Index i) {
                       return along == axis
                                  ? smaller(static_cast<Index>(places[i]) + offset, from[axis] - 1)
                                  : i;
                     }));
      };
      const Values second = neighbours(1);
      expected = neighbours(0);
      const Index stride = dense_strides(shape)[axis];
      for (Index i = 0; i < std::ssize(expected); ++i) {
        const double place = places[i / stride % shape[axis]];
        expected[i] += (second[i] - expected[i]) * (place - std::floor(place));
      }
    }
    const auto plan = [&](const TensorView& output, int workers) {
      return ResizeCall(spec, input.view(), output, workers);
    };
    expect_rearranged(random, shape, expected, plan, spec.mode != linear);
  });
}

// The expected values are PyTorch's.
TEST(Rearrange, NearestIgnoresAScaleThatOnlyDoublesASmallImage) {
  const auto resized = [](const Dims& from, const Dims& to) {
    const Tensor input = Tensor(from).assign({0, 1, 2});
    const Tensor output(to);
    run_alone([&](int workers) {
      return ResizeCall({.scales = {2.3, 2.3}}, input.view(), output.view(), workers);
    });
    return output.values();
  };
  EXPECT_EQ(resized({1, 1, 3}, {1, 1, 6}), (Values{0, 0, 0, 1, 1, 2}));
  EXPECT_EQ(resized({1, 1, 1, 3}, {1, 1, 2, 6}), (Values{0, 0, 1, 1, 2, 2, 0, 0, 1, 1, 2, 2}));
}

TEST(Rearrange, SharesTenMicrosecondsOfWork) {
  const Tensor input({1, 64, 32, 32});
  const Tensor output({1, 64, 32, 32});
  const ConstTensorView inputs[] = {input.view()};
  EXPECT_EQ(CopyCall(inputs[0], output.view(), 2).needs().workers, 2);
  EXPECT_EQ(ConcatCall({}, inputs, output.view(), 2).needs().workers, 2);
  EXPECT_EQ(PadCall({{0, 0, 0, 0}}, inputs[0], output.view(), 2).needs().workers, 2);
  EXPECT_EQ(ResizeCall({}, inputs[0], output.view(), 2).needs().workers, 2);
}

TEST(Rearrange, RefusesBadArguments) {
  const Tensor small({2, 3});
  const Tensor large({2, 6});
  const Tensor image({1, 2, 3});
  const TensorView& a = small.view();
  const TensorView& b = large.view();
  const ConstTensorView inputs[] = {a, b};
  expect_error([&] { CopyCall(a, b, 1); }, {"output has shape"});
  expect_error([&] { ConcatCall({2}, inputs, b, 1); }, {"axis is 2"});
  expect_error([&] { ConcatCall({0}, inputs, b, 1); }, {"input 0 has shape"});
  expect_error([&] { ConcatCall({1}, inputs, b, 1); }, {"output has shape", "expected 9"});
  expect_error([&] { PadCall({{0}}, a, b, 1); }, {"before is"});
  expect_error([&] { PadCall({{0, 3}, PadMode::reflect}, a, b, 1); }, {"reflect 3"});
  expect_error([&] { ResizeCall({}, a, b, 1); }, {"input has shape"});
  expect_error([&] { ResizeCall({}, image.view(), b, 1); }, {"output has shape"});
  expect_error([&] { ResizeCall({.scales = {-1, 0}}, image.view(), image.view(), 1); }, {"scales"});
}

}  // namespace
}  // namespace treadle::test
