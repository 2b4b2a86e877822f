// Conv keeps promises 1 to 4 and 8 of the design, and survives what has broken other libraries.
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "conv_case.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"
#include "treadle/runtime.hpp"

namespace treadle::test {
namespace {

/// One layer for each algorithm, with the sizes of one image.
std::vector<ConvGeometry> layer_of_each_algorithm() {
  using enum ConvAlgorithm;
  return {
      {{24, 40, {1, 1}}, {1, 24, 14, 15}},
      {{3, 24, {5, 5}, {2, 2}}, {1, 3, 31, 30}},  // Its input gradient is a last layer.
      {{.in_channels = 9, .out_channels = 40, .kernel = {3, 3}, .algorithm = direct},
       {1, 9, 14, 15}},
      {{.in_channels = 9, .out_channels = 20, .kernel = {4}, .stride = {2}, .transposed = true},
       {1, 9, 200}},
      {{.in_channels = 48, .out_channels = 48, .kernel = {3, 3}, .groups = 48}, {1, 48, 14, 15}},
      {{.in_channels = 36, .out_channels = 36, .kernel = {3, 3}, .groups = 12}, {1, 36, 14, 15}},
      {{.in_channels = 5, .out_channels = 70, .kernel = {3, 3}, .algorithm = winograd},
       {1, 5, 14, 15}}};
}

void expect_conv_same_on_any_threads(Random& random, const ConvCase& layer, bool must_fork) {
  ConvBackwardCase pass(random, layer, BackwardCase::all, random.one_in(2));
  SCOPED_TRACE(pass.description());
  const Form form = random.pick({Form::plain, Form::packed});
  Tensor output = layer.new_output(random);
  const bool forward_forked = expect_same_on_any_threads(random, [&](const Context& context) {
    output.erase();
    layer.forward(form, output, context);
    return output.values();
  });
  const bool backward_forked = expect_same_on_any_threads(random, [&](const Context& context) {
    pass.run(context);
    return pass.results();
  });
  EXPECT_TRUE(!must_fork || (forward_forked && backward_forked));
}

TEST(ThreadsOfConv, RandomLayersAreTheSameToTheBit) {
  for_each_seed(15, [](Random& random) {
    expect_conv_same_on_any_threads(random, {random, ConvGeometry::draw(random, work_limit() / 2)},
                                    false);
  });
}

TEST(ThreadsOfConv, EachAlgorithmForksAndIsTheSameToTheBit) {
  Random random(1);
  for (ConvGeometry geometry : layer_of_each_algorithm()) {
    geometry.input[0] = is_small() ? 3 : 4;
    expect_conv_same_on_any_threads(random, {random, geometry, ImageLayout::mixed}, !is_small());
  }
}

TEST(ThreadsOfConv, EightShareOneOperatorAndItsPackedWeights) {
  Random random(1);
  for (ConvGeometry geometry : layer_of_each_algorithm()) {
    const ConvCase layer(random, geometry, ImageLayout::channels_last);
    const Conv conv(layer.spec);
    const PackedWeights packed = conv.pack(layer.weight.view(), layer.bias.view());
    const Tensor output_gradient =
        input_image(random, layer.output_shape(), DataType::f32, layer.layout);
    const auto run = [&] {
      const Tensor output(layer.output_shape());
      const Tensor weight_gradient(layer.weight.shape());
      conv.forward(layer.input.view(), packed, output.view(), {.threads = 1});
      conv.backward({.output_gradient = output_gradient.view(),
                     .input = layer.input.view(),
                     .weight_gradient = weight_gradient.view()},
                    {.threads = 1});
      return std::array{output.values(), weight_gradient.values()};
    };
    const auto alone = run();
    on_threads(8, [&](int) {
      const auto shared = run();
      EXPECT_TRUE(same_bits(shared[0], alone[0]));
      EXPECT_TRUE(same_bits(shared[1], alone[1]));
    });
  }
}

TEST(ConvMemory, OnePackingServesEveryImageSize) {
  for_each_seed(21, [](Random& random) {
    ConvCase layer(random, ConvGeometry::draw(random, work_limit() / 12));
    layer.residual = {};
    const PackedWeights packed =
        Conv(layer.spec).pack(layer.weight.view(), layer.bias.view(), {.threads = 1});
    clear_cache();
    const Conv conv(layer.spec);
    const CacheStats before = cache_stats();
    Dims shape = layer.input.shape();
    for (const int axis : {0, 2, shape.rank() - 1}) {
      shape[axis] += random.between(1, shape[axis] + 1);
      layer.input = input_image(random, shape, layer.draw_type(random), layer.layout);
      SCOPED_TRACE(layer.description());
      const Tensor output = layer.new_output(random);
      conv.forward(layer.input.view(), packed, output.view());
      layer.expect_forward(output);
    }
    EXPECT_EQ(cache_stats().bytes, before.bytes);
  });
}

TEST(ConvMemory, OnePackingServesBothFormsOfWinograd) {
  Random random(1);
  ConvSpec spec{.in_channels = 19, .out_channels = 21, .kernel = {3, 3}, .padding = {1, 1}};
  for (const ConvAlgorithm algorithm : {ConvAlgorithm::winograd, ConvAlgorithm::automatic}) {
    spec.algorithm = algorithm;
    ConvCase layer(random, {spec, {0, 19, 1, 1}}, ImageLayout::channels_last);
    const PackedWeights packed = Conv(spec).pack(layer.weight.view(), layer.bias.view());
    const std::string trace = verbose_output([&] {
      for (const Index side : {1, 2, 6, 16}) {
        layer.input = input_image(random, {2, 19, side, side}, DataType::f32, layer.layout);
        const Tensor output = layer.new_output(random);
        Conv(spec).forward(layer.input.view(), packed, output.view());
        layer.expect_forward(output);
      }
    });
    // Left to choose, a call on a tiny image may take the direct form that is packed beside them.
    if (algorithm == ConvAlgorithm::winograd) {
      EXPECT_NE(trace.find("algorithm=winograd_2x2"), std::string::npos) << trace;
    }
    EXPECT_NE(trace.find("algorithm=winograd_4x4"), std::string::npos) << trace;
  }
}

TEST(ConvMemory, NothingIsAllocatedOnAnUnseenShape) {
  for_each_seed(30, [](Random& random) {
    const ConvCase layer(random, ConvGeometry::draw(random, work_limit() / 4));
    const ConvBackwardCase pass(random, layer);
    SCOPED_TRACE(pass.description());
    const Gradients gradients = pass.tensors();
    const Tensor output = layer.new_output(random);
    const Conv conv(layer.spec);
    const GuardedBuffer memory(conv.packed_bytes());

    TestExecutor executor(random.pick({1, 2, 8}), Schedule::in_turn);
    const int workers = executor.concurrency() + random.pick({0, 1});
    const GuardedBuffer forward(conv.scratch_bytes(layer.input.shape(), workers));
    const GuardedBuffer backward(conv.scratch_bytes(layer.input.shape(), workers, Pass::backward));
    const Context context{.executor = &executor, .scratch = forward.bytes()};
    const Weights plain{layer.weight.view(), layer.bias.view()};
    const auto run_all = [&] {
      const PackedWeights packed =
          conv.pack_into(memory.bytes(), plain.weight, plain.bias, context);
      conv.forward(layer.input.view(), packed, output.view(), context);
      conv.forward(layer.input.view(), plain, output.view(), context,
                   {.residual = layer.residual.view()});
      conv.backward(gradients, {.executor = &executor, .scratch = backward.bytes()});
    };
    EXPECT_EQ(allocations_in(run_all), 0U);
  });
}

TEST(ConvMemory, ScratchStopsGrowingWithTheBatch) {
  for_each_seed(150, [](Random& random) {
    ConvGeometry geometry = ConvGeometry::draw(random, Index{1} << 32);
    const Conv conv(geometry.spec);
    const auto bytes = [&](Index batch, Pass pass) {
      geometry.input[0] = batch;
      return conv.scratch_bytes(geometry.input, 8, pass);
    };
    for (const Pass pass : {Pass::forward, Pass::backward}) {
      EXPECT_EQ(bytes(1 << 20, pass), bytes(1 << 22, pass)) << static_cast<int>(pass);
    }
  });
  const Conv conv({.in_channels = 64, .out_channels = 64, .kernel = {3, 3}, .padding = {1, 1}});
  EXPECT_EQ(conv.scratch_bytes({1, 64, 56, 56}, 2), conv.scratch_bytes({256, 64, 56, 56}, 2));
  EXPECT_LT(conv.scratch_bytes({256, 64, 56, 56}, 2, Pass::backward), 16U << 20);
}

TEST(ConvMemory, SmallGroupsNeedNoMoreScratchOnASmallerBatch) {
  const Conv conv({.in_channels = 1536,
                   .out_channels = 512,
                   .kernel = {1},
                   .groups = 64,
                   .algorithm = ConvAlgorithm::direct});
  for (Index batch = 1; batch < 1000; ++batch) {
    ASSERT_LE(conv.scratch_bytes({batch, 1536, 1}, 1), conv.scratch_bytes({batch + 1, 1536, 1}, 1));
  }
}

TEST(ConvMemory, OffsetsPass2GiB) {
  // The emulator keeps a record of every page that is mapped.
  if (is_small()) GTEST_SKIP();
  Random random(1);
  const auto spread_out = [](const Tensor& tensor, int axis) {
    Dims strides = channels_last_strides(tensor.shape());
    strides[axis] = (Index{1} << 31) / (tensor.shape()[axis] - 1) + 1;
    return Tensor::sparse(tensor.shape(), tensor.type(), strides).assign(tensor.values());
  };
  int turn = 0;
  for (ConvGeometry geometry : layer_of_each_algorithm()) {
    geometry.input[0] = 2;
    geometry.input[2] = 7;
    const int axis = turn++ % 2 * 2;
    ConvCase layer(random, geometry, ImageLayout::channels_last);
    layer.input = spread_out(layer.input, axis);
    const Tensor output = spread_out(Tensor(layer.output_shape()), axis);
    layer.forward(Form::packed, output);
    EXPECT_TRUE(is_close(output.values(), layer.expected_preactivation(), 2 * f32_accuracy));
    ConvBackwardCase pass(random, layer);
    pass.output_gradient = output;
    SCOPED_TRACE(pass.description());
    pass.run();
    pass.expect_gradients();
  }
}

class ConvElsewhere : public testing::Test {
 protected:
  ConvCase layer_of(const ConvSpec& spec, const Dims& input, ImageLayout layout) {
    return {random, {spec, input}, layout};
  }
  /// The same values at other strides.
  static void restride(Tensor& tensor, const Dims& strides) {
    tensor = Tensor(tensor.shape(), tensor.type(), strides).assign(tensor.values());
  }

  Random random{1};
};

TEST_F(ConvElsewhere, OddStridesOnAxesOfSizeOne) {
  ConvCase layer =
      layer_of({64, 1, {125, 1}, {2, 2}, {}, {63, 63}}, {2, 64, 1, 1}, ImageLayout::channels_first);
  restride(layer.input, {64, 1, 64, 64});
  layer.check_all_passes(random);
}

TEST_F(ConvElsewhere, InputAndWeightInDifferentLayouts) {
  const Index side = is_small() ? 20 : 100;
  ConvCase layer =
      layer_of({1, 64, {3, 3}, {}, {}, {1, 1}}, {1, 1, side, side}, ImageLayout::channels_first);
  restride(layer.weight, {9, 1, 3, 1});
  layer.check_all_passes(random);
}

TEST_F(ConvElsewhere, TransposedWithOneChannelLast) {
  ConvCase layer =
      layer_of({.in_channels = 1, .out_channels = 2, .kernel = {5, 5}, .transposed = true},
               {1, 1, 2, 2}, ImageLayout::channels_last);
  restride(layer.weight, {50, 1, 10, 2});
  layer.check_all_passes(random);
}

TEST_F(ConvElsewhere, FewerChannelsThanAVector) {
  ConvBackwardCase pass(
      random, layer_of({4, 8, {1, 1}, {2, 2}}, {32, 4, 32, 32}, ImageLayout::channels_last),
      BackwardCase::of_weight);
  TestExecutor executor(2);
  pass.run({.executor = &executor});
  pass.expect_gradients();
  EXPECT_EQ(executor.most_workers(), 2);
}

TEST_F(ConvElsewhere, StrideThatSkipsInput) {
  layer_of({9, 3, {5, 5}, {3, 3}, {}, {1, 1}}, {1, 9, 32, 32}, ImageLayout::channels_first)
      .check_all_passes(random);
}

TEST_F(ConvElsewhere, PaddingWiderThanTheInput) {
  layer_of({.in_channels = 16, .out_channels = 16, .kernel = {32}, .padding = {16}, .groups = 16},
           {1, 16, 1}, ImageLayout::channels_first)
      .check_all_passes(random);
}

TEST_F(ConvElsewhere, KernelAsLargeAsTheInput) {
  const Conv conv({.in_channels = 1,
                   .out_channels = 1,
                   .kernel = {2, 2},
                   .weight_type = DataType::bf16,
                   .math = Math::bf16,
                   .output_type = DataType::bf16});
  const Tensor ones = Tensor({1, 1, 2, 2}, DataType::bf16).fill(1);
  const Tensor output({1, 1, 1, 1}, DataType::bf16);
  conv.forward(ones.view(), Weights{ones.view()}, output.view());
  EXPECT_EQ(output.values(), Values{4});
}

TEST_F(ConvElsewhere, HugeStridesAndDilationsThatAreValid) {
  constexpr Index huge = Index{1} << 30;
  for (const Index groups : {1, 4}) {
    ConvSpec spec{4, 4, {3, 3}, {}, {huge, huge}, {huge, huge}};
    spec.groups = groups;
    layer_of(spec, {2, 4, 5, 6}, ImageLayout::channels_last).check_all_passes(random);
    spec = {4, 4, {3, 3}, {huge, huge}};
    spec.groups = groups;
    layer_of(spec, {2, 4, 5, 6}, ImageLayout::channels_last).check_all_passes(random);
  }
}

TEST_F(ConvElsewhere, ThreadsChangeAfterFirstUse) {
  const ConvCase layer = layer_of({1, 2, {7}}, {1, 1, 24000}, ImageLayout::channels_first);
  const Conv conv(layer.spec);
  const PackedWeights packed = conv.pack(layer.weight.view(), layer.bias.view(), {.threads = 1});
  for (const int threads : {1, 4, 2}) {
    TestExecutor executor(threads);
    const Tensor output = layer.new_output(random);
    conv.forward(layer.input.view(), packed, output.view(), {.executor = &executor});
    layer.expect_forward(output);
  }
}

// It takes 3.4 GB, so only `make release-check` runs it. The input is zeros but for one pixel of
// each channel, where the output shows the kernel.
TEST_F(ConvElsewhere, DISABLED_TensorsPast2GiB) {
  const Dims shape{1, 64, 4480, 2976};
  const Conv conv(
      {.in_channels = 64, .out_channels = 64, .kernel = {3, 3}, .padding = {1, 1}, .groups = 64});
  const Values taps = random.integers(Index{64} * 9, 100);
  const Tensor weight = Tensor({64, 1, 3, 3}).assign(taps);
  const Tensor bias = Tensor(Dims{64}).fill(0.5);
  for (const Dims& strides : {dense_strides(shape), channels_last_strides(shape)}) {
    const Tensor input = Tensor::sparse(shape, DataType::f32, strides);
    const Tensor output = Tensor::sparse(shape, DataType::f32, strides);
    const auto near_spot = [&](const Tensor& tensor, Index channel, Index down, Index right) {
      return static_cast<float*>(tensor.view().data) + channel * strides[1] +
             (channel * 71 + 5 + down) * strides[2] + (channel * 47 + 13 + right) * strides[3];
    };
    for (Index channel = 0; channel < 64; ++channel) *near_spot(input, channel, 0, 0) = 1;
    conv.forward(input.view(), Weights{weight.view(), bias.view()}, output.view());
    for (Index tap = 0; tap < std::ssize(taps); ++tap) {
      *near_spot(output, tap / 9, 1 - tap / 3 % 3, 1 - tap % 3) -= static_cast<float>(taps[tap]);
    }
    const auto* first = static_cast<float*>(output.view().data);
    EXPECT_EQ(std::count(first, first + element_count(shape), 0.5F), element_count(shape));
  }
}

}  // namespace
}  // namespace treadle::test
