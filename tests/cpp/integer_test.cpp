// Integers that a host has quantised, in Linear, Matmul and Conv.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/types.hpp"
#include "conv_case.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {
namespace {

using enum DataType;

/// Over the type's whole range, and often at its ends.
Tensor with_bytes(Random& random, Tensor tensor) {
  Values values(element_count(tensor.shape()));
  const bool is_extreme = random.one_in(4);
  for (double& value : values) {
    value = double(is_extreme ? random.pick({0, 1, 255}) : random.between(0, 255));
    if (tensor.type() == s8) value -= 128;
  }
  return tensor.assign(values);
}

/// All that a host says about its integers, at random, and what should follow from it.
struct HostCase {
  HostCase(Random& random, Index channels, Index depth, bool has_addends)
      : input_type(random.pick({u8, s8})),
        output_type(random.pick({f32, f32, bf16, f16, s32, s32, u8, s8})) {
    const auto zero_point = [&](DataType type) {
      return static_cast<std::int32_t>(random.between(-128, 127) + (type == u8 ? 128 : 0));
    };
    of_input = {0.01F, random.one_in(3) ? 0 : zero_point(input_type)};
    if (output_type == u8 || output_type == s8) of_output = {0.03F, zero_point(output_type)};
    const auto list = [&](DataType type) {
      return random.output({random.one_in(3) ? 1 : channels}, type);
    };
    scales = list(f32);
    Values sizes = random.values(element_count(scales.shape()), 0.2);
    for (double& size : sizes) size = (1 + size) / 100 / root(depth);
    scales.assign(sizes);
    if (random.one_in(3)) zero_points = with_bytes(random, list(s8));
    adds = has_addends && output_type != s32;
    if (adds && !random.one_in(3)) bias = random.input({channels}, random.type());
    if (adds && random.one_in(2)) activation = random.activation();
  }

  /// `channel(i)` is the output channel of element i, here and below.
  template <class Channel>
  Values weights_less_zero_points(const Tensor& weight, const Channel& channel) const {
    Values values = weight.values();
    const Values list = zero_points.values();
    for (Index i = 0; !list.empty() && i < std::ssize(values); ++i) {
      values[i] -= list[channel(i) % std::ssize(list)];
    }
    return values;
  }
  Values less_zero_point(const Tensor& input) const {
    return plus(input.values(), {-double(of_input.zero_point)});
  }

  template <class Channel>
  void expect(const Tensor& output, Values sums, const Values& residual,
              const Channel& channel) const {
    EXPECT_TRUE(output.written_exactly()) << describe(output);
    if (output_type == s32) {
      for (double& sum : sums) sum = static_cast<std::int32_t>(static_cast<std::int64_t>(sum));
      EXPECT_TRUE(same_values(output.values(), sums));
      return;
    }
    const Values sizes = scales.values();
    const Values offsets = bias.values();
    double largest = 1;
    for (Index i = 0; i < std::ssize(sums); ++i) {
      const double value = sums[i] * of_input.scale * sizes[channel(i) % std::ssize(sizes)] +
                           (offsets.empty() ? 0 : offsets[channel(i)]) +
                           (residual.empty() ? 0 : residual[i]);
      largest = std::max(largest, std::abs(value));
      sums[i] = activate(activation, value);
    }
    if (!is_integer(output_type)) {
      EXPECT_TRUE(is_close(output.values(), sums, accuracy(output_type), largest));
      return;
    }
    const Values actual = output.values();
    const double least = output_type == u8 ? 0 : -128;
    for (Index i = 0; i < std::ssize(sums); ++i) {
      const double exact = sums[i] / of_output.scale + of_output.zero_point;
      ASSERT_NEAR(actual[i], std::clamp(exact, least, least + 255), 0.5 + 1e-4 * largest) << i;
    }
  }

  /// On packed and plain weights, in just enough scratch.
  template <class Layer, class Check>
  void run(Random& random, const Layer& layer, const auto& size, const Tensor& input,
           const Tensor& weight, const Tensor& residual, Tensor& output, const Check& check) const {
    const Weights weights{weight.view(), bias.view(), scales.view(), zero_points.view()};
    const Extras extras{residual.view(), {}, of_input, of_output};
    TestExecutor executor(random.workers(), Schedule::in_turn);
    const GuardedBuffer scratch = nan_buffer(layer.scratch_bytes(size, executor.concurrency()));
    const Context context{.executor = &executor, .scratch = scratch.bytes()};
    const GuardedBuffer memory = nan_buffer(layer.packed_bytes(), random.edge());
    layer.forward(input.view(), layer.pack_into(memory.bytes(), weights, context), output.view(),
                  context, extras);
    check();
    const Values from_packed = output.values();
    output.erase();
    layer.forward(input.view(), weights, output.view(), random.one_in(2) ? context : Context{},
                  extras);
    EXPECT_TRUE(same_bits(output.values(), from_packed));
  }

  DataType input_type;
  DataType output_type;
  Quantization of_input;
  Quantization of_output;
  Tensor scales;
  Tensor zero_points;
  Tensor bias;
  Activation activation;
  bool adds;
};

void check_integer_linear(Random& random, const ProductShape& shape) {
  const auto [rows, depth, columns] = shape;
  const HostCase host(random, columns, depth, true);
  const Tensor input = with_bytes(random, random.output({rows, depth}, host.input_type));
  const Tensor weight = with_bytes(random, random.output({columns, depth}, s8));
  const Tensor residual =
      host.adds && random.one_in(3) ? random.input({rows, columns}, random.type()) : Tensor{};
  Tensor output = random.output({rows, columns}, host.output_type);
  SCOPED_TRACE(join(describe(input), describe(weight), describe(output)));
  const Linear linear({depth, columns, host.activation, s8, Math::f32, host.output_type});
  const Values matrix =
      host.weights_less_zero_points(weight, [&](Index i) { return i / shape.depth; });
  const Values sums = multiply(host.less_zero_point(input), transpose(matrix, columns, depth), rows,
                               depth, columns);
  host.run(random, linear, rows, input, weight, residual, output, [&] {
    host.expect(output, sums, residual.values(), [&](Index i) { return i % shape.columns; });
  });
}

TEST(Integers, RandomLinears) {
  for_each_seed(150, [](Random& random) {
    check_integer_linear(random, random.product_shape(work_limit()));
  });
}

TEST(Integers, SumsTooLongForS32) {
  for_each_seed(6, [](Random& random) {
    check_integer_linear(random, {random.pick({1, 7}), random.between(32'760, 70'000), 3});
  });
}

TEST(Integers, RandomMatmuls) {
  for_each_seed(60, [](Random& random) {
    const ProductShape shape = random.product_shape(work_limit() / 3);
    const auto [rows, depth, columns] = shape;
    const HostCase host(random, columns, depth, false);
    const Index batch = random.between(1, 3);
    const Index rights = random.pick<Index>({1, batch});
    const Tensor left = with_bytes(random, random.output({batch, rows, depth}, host.input_type));
    const Tensor right = with_bytes(random, random.output({rights, depth, columns}, s8));
    const Tensor output = random.output({batch, rows, columns}, host.output_type);
    SCOPED_TRACE(join(describe(left), describe(right), describe(output)));
    const Matmul matmul({.output_type = host.output_type, .integer_factors = true});
    TestExecutor executor(random.workers(), Schedule::in_turn);
    const GuardedBuffer scratch =
        nan_buffer(matmul.scratch_bytes(left.shape(), right.shape(), executor.concurrency()));
    matmul.forward(left.view(), right.view(), output.view(), {&executor, scratch.bytes()},
                   {host.of_input, host.scales.view(), host.zero_points.view(), host.of_output});

    const auto column = [&](Index i) { return i % shape.columns; };
    const Values a = host.less_zero_point(left);
    const Values b = host.weights_less_zero_points(right, column);
    Values sums;
    for (Index entry = 0; entry < batch; ++entry) {
      const auto matrix = [](const Values& all, Index number, Index size) {
        return Values(all.begin() + number * size, all.begin() + (number + 1) * size);
      };
      const Values part =
          multiply(matrix(a, entry, rows * depth), matrix(b, entry % rights, depth * columns), rows,
                   depth, columns);
      sums.insert(sums.end(), part.begin(), part.end());
    }
    host.expect(output, sums, {}, column);
  });
}

TEST(Integers, RandomConvolutions) {
  for_each_seed(210, [](Random& random) {
    const ConvGeometry geometry = ConvGeometry::draw(random, work_limit());
    ConvSpec spec = geometry.spec;
    const Index taps = element_count(spec.kernel);
    const Index inputs = spec.in_channels / spec.groups;
    const Index outputs = spec.out_channels / spec.groups;
    const HostCase host(random, spec.out_channels, taps * inputs, true);
    spec.algorithm = ConvAlgorithm::automatic;
    spec.activation = host.activation;
    spec.weight_type = s8;
    spec.output_type = host.output_type;
    const Conv conv(spec);
    const Dims shape = conv.output_shape(geometry.input);
    const ImageLayout layout = random.pick({ImageLayout::channels_last, ImageLayout::mixed});
    const Tensor input =
        with_bytes(random, output_image(random, geometry.input, host.input_type, layout));
    const Tensor weight = with_bytes(random, random.output(conv_weight_shape(spec), s8));
    const Tensor residual =
        host.adds && random.one_in(3) ? input_image(random, shape, f32, layout) : Tensor{};
    Tensor output = output_image(random, shape, host.output_type, layout);
    SCOPED_TRACE(join(describe(input), describe(weight), describe(output)));

    const Values filter = host.weights_less_zero_points(weight, [&](Index i) {
      if (!spec.transposed) return i / taps / inputs;
      return i / taps / outputs / inputs * outputs + i / taps % outputs;
    });
    const Values sums = ConvReference(spec, geometry.input)
                            .preactivation(host.less_zero_point(input), filter, {}, {});
    const Index pixels = element_count(spatial_sizes(shape));
    host.run(random, conv, geometry.input, input, weight, residual, output, [&] {
      host.expect(output, sums, residual.values(),
                  [&](Index i) { return i / pixels % spec.out_channels; });
    });
  });
}

/// Every output of a product of two constants.
double constant_product(DataType input_type, double input, double weight, Index depth,
                        DataType output_type, const Weights& more = {}) {
  const Linear linear({depth, 17, {}, s8, Math::f32, output_type});
  const Tensor output({7, 17}, output_type);
  linear.forward(Tensor({7, depth}, input_type).fill(input).view(),
                 Weights{Tensor({17, depth}, s8).fill(weight).view(), more.bias, more.scales,
                         more.zero_points},
                 output.view());
  const Values values = output.values();
  EXPECT_EQ(std::ranges::count(values, values[0]), 7 * 17);
  return values[0];
}

TEST(Integers, NothingSaturates) {
  EXPECT_EQ(constant_product(s8, 127, 127, 4096, s32), 127 * 127 * 4096);
  EXPECT_EQ(constant_product(s8, -127, 127, 4096, s32), -127 * 127 * 4096);
  EXPECT_EQ(constant_product(s8, -128, -128, 4096, s32), 128 * 128 * 4096);
  EXPECT_EQ(constant_product(u8, 255, -128, 4096, s32), -255 * 128 * 4096);
}

TEST(Integers, ASumBeyondS32IsRightInF32) {
  EXPECT_EQ(constant_product(u8, 255, -128, 70'000, f32), -255.0F * 128 * 70'000);
}

TEST(Integers, AWeightFarFromItsZeroPoint) {
  const std::int8_t zero_point = -26;
  EXPECT_EQ(constant_product(u8, 200, 125, 300, s32, {.zero_points = {&zero_point, {1}}}),
            200 * (125 + 26) * 300);
}

TEST(Integers, TinyScalesKeepTheBias) {
  const float scale = 1e-9F;
  const Tensor bias = Tensor({17}).fill(5);
  EXPECT_FLOAT_EQ(constant_product(u8, 3, 100, 10, f32, {{}, bias.view(), {&scale, {1}}}),
                  5.000003);
}

TEST(Integers, RequantisingRoundsToEvenAndSaturates) {
  const std::int8_t weights[] = {1, 3, 5, -1, -3, 127, -128};
  const std::int8_t one = 1;
  std::uint8_t output[7] = {};
  const Linear linear({1, 7, {}, s8, Math::f32, u8});
  const auto requantised = [&](Quantization quantization) {
    linear.forward({&one, {1}}, Weights{{weights, {7, 1}}}, {output, {7}}, {},
                   {.output_quantization = quantization});
    return Values(std::begin(output), std::end(output));
  };
  EXPECT_EQ(requantised({2, 11}), (Values{11, 13, 13, 11, 9, 75, 0}));
  EXPECT_EQ(requantised({1e-30F, 11}), (Values{255, 255, 255, 0, 0, 255, 0}));
}

TEST(Integers, ACallWithScratchAllocatesNothing) {
  const Conv conv({.in_channels = 8, .out_channels = 8, .kernel = {3}, .weight_type = s8});
  const Tensor input = Tensor({2, 8, 9}, u8).fill(1);
  const Tensor weight = Tensor({8, 8, 3}, s8).fill(2);
  const Tensor output({2, 8, 7});
  const GuardedBuffer scratch(conv.scratch_bytes(input.shape(), 1));
  EXPECT_EQ(allocations_in([&] {
              conv.forward(input.view(), Weights{weight.view()}, output.view(),
                           {.scratch = scratch.bytes(), .threads = 1});
            }),
            0);
  EXPECT_EQ(output.values(), Values(2 * 8 * 7, 48));
}

TEST(Integers, BadArgumentsAreNamed) {
  const Tensor bytes = Tensor({4, 4}, s8).fill(1);
  const Tensor floats = Tensor({4, 4}).fill(1);
  const Tensor list = Tensor({4}).fill(1);
  const Tensor output({4, 4});
  const Linear integer({.in_features = 4, .out_features = 4, .weight_type = s8});
  const Linear plain({.in_features = 4, .out_features = 4});
  const auto forward = [&](const Linear& layer, const Tensor& input, const Weights& weights,
                           const Extras& extras = {}) {
    return [=] { layer.forward(input.view(), weights, output.view(), {}, extras); };
  };
  expect_error(forward(integer, floats, {bytes.view()}), {"input", "f32", "u8 or s8"});
  expect_error(forward(plain, bytes, {floats.view()}), {"input", "s8", "f32, bf16 or f16"});
  expect_error(forward(plain, floats, {floats.view(), {}, list.view()}), {"scales", "none"});
  expect_error(forward(integer, bytes, {bytes.view(), {}, floats.view()}), {"scales", "[4]"});
  expect_error(forward(integer, bytes, {bytes.view(), {}, {}, list.view()}), {"zero_points", "s8"});
  expect_error(forward(integer, bytes, {bytes.view()}, {.residual = bytes.view()}), {"residual"});
  expect_error(forward(integer, bytes, {bytes.view()}, {.input_quantization = {0, 0}}),
               {"input_quantization", "scale of 0"});
  expect_error(forward(integer, bytes, {bytes.view()}, {.input_quantization = {1, 128}}),
               {"input_quantization", "128", "-128 to 127"});
  expect_error(forward(integer, bytes, {bytes.view()}, {.output_quantization = {2, 0}}),
               {"output_quantization", "f32"});
  expect_error([&] { integer.backward({}); }, {"weight_type", "gradient"});
  expect_error([] { Linear({.weight_type = u8}); }, {"weight_type", "u8", "s8"});
  expect_error([] { Linear({.output_type = s32}); }, {"output_type", "s32"});
  expect_error([] { Linear({1, 1, Activation::relu(), s8, Math::f32, s32}); }, {"activation"});
  expect_error([&] { Linear({4, 4, {}, s8, Math::f32, s32}).pack(bytes.view(), list.view()); },
               {"bias", "s32"});
  expect_error([] { Linear({.weight_type = s8, .quantize = Quantize::int8}); }, {"quantize"});
  expect_error([] { Rnn({.hidden_size = 1, .weight_type = s8}); }, {"weight_type", "s8"});
  expect_error([&] { Matmul().forward(bytes.view(), bytes.view(), output.view()); }, {"left"});
  expect_error(
      [&] {
        Matmul({.integer_factors = true}).forward(bytes.view(), floats.view(), output.view());
      },
      {"right", "s8"});
  EXPECT_TRUE(output.untouched());
}

TEST(Integers, AReducedRangeIsExactAndChecked) {
  constexpr Index depth = 48;
  const std::vector<std::uint8_t> input(depth, 255);
  const Linear linear({.in_features = depth,
                       .out_features = 1,
                       .weight_type = s8,
                       .output_type = s32,
                       .reduced_range = true});
  const Conv conv({.in_channels = depth / 3,
                   .out_channels = 1,
                   .kernel = {3},
                   .weight_type = s8,
                   .output_type = s32,
                   .reduced_range = true});
  for (const int sign : {1, -1}) {
    std::vector<std::int8_t> weight(depth, static_cast<std::int8_t>(64 * sign));
    const Weights row{{weight.data(), {1, depth}}};
    const Weights filter{{weight.data(), {1, depth / 3, 3}}};
    std::int32_t sums[2] = {};
    linear.forward({input.data(), {1, depth}}, linear.pack(row), {sums, {1, 1}});
    conv.forward({input.data(), {1, depth / 3, 3}}, filter, {sums + 1, {1, 1, 1}});
    for (const std::int32_t sum : sums) EXPECT_EQ(sum, depth * 255 * 64 * sign);

    weight.back() = static_cast<std::int8_t>(65 * sign);
    expect_error([&] { linear.pack(row); }, {"weight", "-64 to 64", "reduced_range"});
    expect_error([&] { conv.pack(filter); }, {"weight", "-64 to 64", "reduced_range"});
  }
  expect_error([] { Linear({.reduced_range = true}); }, {"reduced_range", "s8"});
}

// It takes 2 GiB.
TEST(Integers, DISABLED_MoreOutputsThanS32Counts) {
  constexpr Index rows = (Index{1} << 21) + 3;
  constexpr Index columns = 1024;
  std::vector<std::uint8_t> input(rows);
  for (Index row = 0; row < rows; ++row) input[row] = row % 251;
  const std::vector<std::int8_t> weight(columns, 1);
  const Tensor output = Tensor::sparse({rows, columns}, u8, {columns, 1});
  Linear({1, columns, {}, s8, Math::f32, u8})
      .forward({input.data(), {rows, 1}}, Weights{{weight.data(), {columns, 1}}}, output.view());
  const auto* results = static_cast<const std::uint8_t*>(output.view().data);
  for (Index row = 0; row < rows; ++row) {
    ASSERT_EQ(std::count(results + row * columns, results + (row + 1) * columns, row % 251),
              columns);
  }
}

}  // namespace
}  // namespace treadle::test
