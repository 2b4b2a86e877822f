// `Quantize::int8`, in each operator and in Programs.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/types.hpp"
#include "conv_case.hpp"
#include "graph_case.hpp"
#include "rnn_case.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/quantize_reference.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

/// Rounding two factors to 8 bits errs by about 0.012 of a result's norm.
constexpr double int8_accuracy = 0.025;

LinearSpec int8_spec(Index depth, Index columns) {
  return {.in_features = depth, .out_features = columns, .quantize = Quantize::int8};
}

Values int8_product(const Values& input, const Values& weight, Index depth,
                    const Values& bias = {}) {
  const Index rows = std::ssize(input) / depth;
  const Index columns = std::ssize(weight) / depth;
  const Linear linear(int8_spec(depth, columns));
  EXPECT_TRUE(linear.is_quantized());
  const Tensor output({rows, columns});
  linear.forward(Tensor({rows, depth}).assign(input).view(),
                 linear.pack(Tensor({columns, depth}).assign(weight).view(),
                             (bias.empty() ? Tensor() : Tensor({columns}).assign(bias)).view()),
                 output.view());
  return output.values();
}

Values part_of(const Values& values, Index parts, Index part) {
  const Index size = std::ssize(values) / parts;
  return {values.begin() + part * size, values.begin() + (part + 1) * size};
}

/// Entry `index` of the first axis, as a batch of one.
TensorView one_of_batch(const Tensor& tensor, Index index) {
  TensorView view = tensor.view();
  if (!view.given()) return view;
  view.data =
      static_cast<std::byte*>(view.data) + index * view.strides[0] * element_bytes(view.type);
  view.shape[0] = 1;
  return view;
}

TEST(Quantize, RandomLinearsFollowTheScheme) {
  for_each_seed(130, [](Random& random) {
    ProductShape shape;
    while (shape.depth < 24 || shape.columns < 12 || shape.depth * shape.columns < 14'000) {
      shape = random.product_shape(work_limit());
    }
    LinearCase layer(random, shape);
    layer.spec.quantize = random.one_in(3) ? Quantize::int4 : Quantize::int8;
    SCOPED_TRACE(layer.description());
    const Linear linear(layer.spec);
    if (!linear.is_quantized()) return;
    TestExecutor executor(random.workers(), Schedule::in_turn);
    const GuardedBuffer scratch =
        nan_buffer(linear.scratch_bytes(shape.rows, executor.concurrency()));
    const Context context{.executor = &executor, .scratch = scratch.bytes()};
    const GuardedBuffer memory = nan_buffer(linear.packed_bytes(), random.edge());
    const PackedWeights packed =
        linear.pack_into(memory.bytes(), layer.weight.view(), layer.bias.view(), context);
    const Tensor output = random.output(layer.output_shape(), layer.spec.output_type);
    linear.forward(layer.input.view(), packed, output.view(), context, {layer.residual.view()});

    Values expected = quantized_product(layer.input.values(), layer.weight.values(), shape.rows,
                                        shape.depth, shape.columns, layer.spec.quantize);
    expected = plus(plus(expected, layer.bias.values()), layer.residual.values());
    const double largest = std::max(1.0, largest_magnitude(expected));
    for (double& value : expected) value = activate(layer.spec.activation, value);
    expect_result("output", output, expected, DataType::f32, largest);
  });
}

TEST(Quantize, EveryIsaGivesTheSameBits) {
  Random random(1);
  for (const Index depth : {64, 100, 119, 1000, 2500, 40'000}) {
    const Index columns = std::max<Index>(9, 8000 / depth);
    const Values input = rounded(random.values(7 * depth), DataType::f32);
    const Values weight = rounded(random.values(columns * depth), DataType::f32);
    if (depth == 40'000 && is_small()) continue;
    EXPECT_TRUE(same_values(int8_product(input, weight, depth),
                            quantized_product(input, weight, 7, depth, columns)))
        << depth;
  }
}

TEST(Quantize, OutliersCostLittle) {
  Random random(2);
  for (const Index depth : {256, 300}) {
    Values input = random.values(8 * depth);
    Values weight = random.values(64 * depth);
    // As in language models: one feature is huge, and its weights are small.
    for (Index row = 0; row < 8; ++row) input[row * depth + 77] = 60;
    for (Index row = 0; row < 64; ++row) weight[row * depth + 77] /= 60;
    const Values exact = multiply(input, transpose(weight, 64, depth), 8, depth, 64);
    // Unrotated, each feature would err by 60 / 127 / sqrt(12), which is 0.14.
    EXPECT_LT(relative_distance(int8_product(input, weight, depth), exact), 0.05);
  }
}

TEST(Quantize, NothingSaturates) {
  for (const double sign : {1, -1}) {
    const Values sums = int8_product(Values(7 * 4096, 127), Values(16 * 4096, sign * 127), 4096);
    EXPECT_TRUE(is_close(sums, Values(7 * 16, sign * 127 * 127 * 4096), 1e-6));
  }
}

TEST(Quantize, EachRowAndChannelHasItsOwnRange) {
  constexpr Index depth = 136;
  constexpr Index columns = 48;
  Random random(3);
  const Values row = random.values(depth);
  Values weight = random.values(columns * depth, 1e-7);
  std::fill_n(weight.begin(), depth, 0);
  Values input;
  for (const double size : {1.0, 0.0, 1.0, 1.0, 0x1p126, 1e-42}) {
    for (const double value : row) input.push_back(value * size);
  }
  input[2 * depth + 135] = NAN;
  input[3 * depth] = -infinity;
  const Values output = int8_product(input, weight, depth, Values(columns, 5));
  const auto result = [&](Index index) { return part_of(output, 6, index); };

  EXPECT_TRUE(same_bits(result(0), int8_product(row, weight, depth, Values(columns, 5))));
  EXPECT_TRUE(is_close(result(0), Values(columns, 5), 2e-6));
  EXPECT_EQ(result(1), Values(columns, 5));
  EXPECT_TRUE(same_values(result(2), Values(columns, NAN)));
  EXPECT_TRUE(same_values(result(3), Values(columns, NAN)));
  const Values huge =
      multiply(part_of(input, 6, 4), transpose(weight, columns, depth), 1, depth, columns);
  EXPECT_LT(relative_distance(result(4), huge), int8_accuracy);
  EXPECT_EQ(result(4)[0], 5);
  EXPECT_EQ(result(5), Values(columns, 5));
}

TEST(Quantize, AnyThreadsGiveTheSameBits) {
  Random random(4);
  for (const ProductShape shape : {ProductShape{1, 700, 500}, {13, 400, 600}, {500, 64, 70}}) {
    const LinearCase layer(random, int8_spec(shape.depth, shape.columns), shape.rows);
    EXPECT_TRUE(expect_same_on_any_threads(
        random, [&](const Context& context) { return layer.forward(Form::packed, context); }));
  }
}

TEST(Quantize, RandomConvolutions) {
  Index quantized = 0;
  for_each_seed(150, [&](Random& random) {
    const ConvKind kind = random.pick({ConvKind::general, ConvKind::general, ConvKind::pointwise,
                                       ConvKind::winograd, ConvKind::first_layer});
    ConvCase layer(random, ConvGeometry::draw(random, kind, 2 * work_limit()));
    layer.spec.algorithm = ConvAlgorithm::automatic;
    layer.spec.quantize = Quantize::int8;
    SCOPED_TRACE(layer.description());
    const Conv conv(layer.spec);
    quantized += conv.is_quantized() ? 1 : 0;
    TightContext context(random, layer, Pass::forward);
    const PackedWeights packed = conv.pack(layer.weight.view(), layer.bias.view(), context.get());
    const Tensor output = layer.new_output(random);
    const Tensor preactivation = output_image(random, output.shape(), DataType::f32, layer.layout);
    conv.forward(layer.input.view(), packed, output.view(), context.get(),
                 {layer.residual.view(), preactivation.view()});
    // The largest error, which any misplaced tap would far exceed.
    Values expected = preactivation.values();
    EXPECT_TRUE(is_close(expected, layer.expected_preactivation(), int8_accuracy, 3));
    for (double& value : expected) value = activate(layer.spec.activation, value);
    expect_result("output", output, expected, DataType::f32, 1);

    const Index batch = output.shape()[0];
    if (batch == 0) return;
    const Index image = random.between(0, batch - 1);
    Dims shape = output.shape();
    shape[0] = 1;
    const Tensor alone = output_image(random, shape, output.type(), layer.layout);
    conv.forward(one_of_batch(layer.input, image), packed, alone.view(), {},
                 {one_of_batch(layer.residual, image)});
    EXPECT_TRUE(same_values(alone.values(), part_of(output.values(), batch, image)));
  });
  EXPECT_GT(quantized, 0);
}

TEST(Quantize, EachImageHasItsOwnRange) {
  Random random(5);
  const ConvSpec spec{.in_channels = 32,
                      .out_channels = 32,
                      .kernel = {3, 3},
                      .padding = {1, 1},
                      .quantize = Quantize::int8};
  ConvCase layer(random, {spec, {5, 32, 5, 5}}, ImageLayout::channels_last);
  ASSERT_TRUE(Conv(spec).is_quantized());
  Values images = layer.input.values();
  const Index size = std::ssize(images) / 5;
  for (Index i = 0; i < size; ++i) {
    images[size + i] = 0;
    images[2 * size + i] *= 1e38;
  }
  images[3 * size + 9] = -NAN;
  images[4 * size + 9] = infinity;
  layer.input.assign(images);
  layer.weight.assign(random.values(32 * 32 * 9, 0.01));
  const Tensor output = layer.new_output(random);
  layer.forward(Form::packed, output);
  const auto image = [&](const Values& all, Index index) { return part_of(all, 5, index); };
  const Values expected = layer.expected_preactivation();
  EXPECT_LT(relative_distance(image(output.values(), 0), image(expected, 0)), int8_accuracy);
  EXPECT_EQ(image(output.values(), 1), image(expected, 1));
  EXPECT_LT(relative_distance(image(output.values(), 2), image(expected, 2)), int8_accuracy);
  for (const Index index : {3, 4}) {
    EXPECT_TRUE(same_values(image(output.values(), index), Values(size, NAN)));
  }
}

TEST(Quantize, RecurrentLayers) {
  Random random(6);
  for (RnnSpec spec :
       every_cell({.input_size = 70, .hidden_size = 75, .layers = 2, .bidirectional = true})) {
    RnnCase layer(random, spec, {.steps = 3, .size = 3, .lengths = {2, 3, 1}});
    layer.workspace = {};
    const Values in_float = layer.forward(Form::packed);
    layer.spec.quantize = Quantize::int8;
    SCOPED_TRACE(layer.description());
    const Rnn rnn(layer.spec);
    ASSERT_TRUE(rnn.is_quantized());
    const GuardedBuffer scratch = nan_buffer(rnn.scratch_bytes(3, 3, 1));
    const double distance = relative_distance(
        layer.forward(Form::packed, {.scratch = scratch.bytes(), .threads = 1}), in_float);
    EXPECT_GT(distance, 1e-4);
    EXPECT_LT(distance, int8_accuracy);
    expect_same_on_any_threads(
        random, [&](const Context& context) { return layer.forward(Form::packed, context); });
  }
}

TEST(Quantize, ASequenceIgnoresItsBatch) {
  Random random(7);
  const RnnSpec spec{.input_size = 40, .hidden_size = 264, .quantize = Quantize::int8};
  const RnnCase layer(random, spec, {.steps = 4, .size = 1});
  const Rnn rnn(spec);
  const PackedWeights packed = rnn.pack(layer.weight_views());
  const Tensor input = Tensor({4, 7, 40}).assign(random.values(4 * 7 * 40));
  const Tensor all({4, 7, 264});
  const Tensor alone({4, 264});
  rnn.forward(input.view(), packed, all.view());
  rnn.forward(input.viewed_as({4, 40}, {7 * 40, 1}).view(), packed, alone.view());
  EXPECT_TRUE(same_bits(alone.values(), all.viewed_as({4, 264}, {7 * 264, 1}).values()));
}

TEST(Quantize, WeightsTakeAQuarter) {
  const auto share = [](const auto& layer, Index weights) {
    return double(layer.packed_bytes()) / double(4 * weights);
  };
  const auto int8 = Quantize::int8;
  EXPECT_LT(share(Linear(int8_spec(256, 256)), 256 * 256), 0.28);
  EXPECT_LT(share(Linear(int8_spec(1000, 3000)), 1000 * 3000), 0.28);
  for (const bool transposed : {false, true}) {
    const Conv conv({128,
                     128,
                     {3, 3},
                     {2, 2},
                     {},
                     {},
                     {},
                     {},
                     1,
                     transposed,
                     {},
                     DataType::f32,
                     Math::f32,
                     DataType::f32,
                     ConvAlgorithm::automatic,
                     true,
                     int8});
    EXPECT_LT(share(conv, 128 * 128 * 9), 0.28);
  }
  EXPECT_LT(share(Rnn({.input_size = 256, .hidden_size = 256, .quantize = int8}), 8 * 256 * 256),
            0.28);
}

TEST(Quantize, ALayerThatGainsNothingStaysInFloat) {
  const auto int8 = Quantize::int8;
  EXPECT_FALSE(Linear(int8_spec(768, 1)).is_quantized());
  EXPECT_FALSE(Rnn({.input_size = 1, .hidden_size = 2, .quantize = int8}).is_quantized());
  EXPECT_FALSE(Conv({.in_channels = 3, .out_channels = 64, .kernel = {7, 7}, .quantize = int8})
                   .is_quantized());
  EXPECT_FALSE(Conv({.in_channels = 64, .out_channels = 256, .kernel = {1, 1}, .quantize = int8})
                   .is_quantized());
  EXPECT_FALSE(Conv({.in_channels = 512,
                     .out_channels = 512,
                     .kernel = {3, 3},
                     .groups = 512,
                     .quantize = int8})
                   .is_quantized());
  Random random(8);
  const LinearCase tiny(random, int8_spec(3, 5), 4);
  EXPECT_TRUE(is_close(tiny.forward(Form::packed), tiny.expected_preactivation(), f32_accuracy));
}

TEST(Quantize, ItServesOnlyForwardPassesOnPackedWeights) {
  Random random(9);
  const LinearCase linear(random, int8_spec(64, 64), 2);
  const ConvSpec conv{
      .in_channels = 1, .out_channels = 1, .kernel = {1}, .quantize = Quantize::int8};
  RnnCase rnn(random, {.input_size = 1, .hidden_size = 1, .quantize = Quantize::int8}, {1, 1});
  expect_error([&] { linear.forward(Form::plain); }, {"weights", "packed", "quantize"});
  expect_error([&] { Conv(conv).forward({}, Weights{}, {}); }, {"weights", "packed"});
  expect_error([&] { rnn.forward(Form::packed); }, {"workspace", "gradient"});
  rnn.workspace = {};
  expect_error([&] { rnn.forward(Form::plain); }, {"weights", "packed"});
  expect_error([&] { Linear(linear.spec).backward({}); }, {"quantize", "gradient"});
  expect_error([&] { Conv(conv).backward({}); }, {"quantize", "gradient"});
  expect_error([&] { Rnn(rnn.spec).backward({}); }, {"quantize", "gradient"});
  expect_error([] { Linear({.quantize = Quantize{9}}); }, {"quantize", "9", "int8"});
  const PackedWeights in_float = Linear({64, 64}).pack(linear.weight.view());
  expect_error([&] { Linear(linear.spec).forward(linear.input.view(), in_float, {}); },
               {"quantize=none", "quantize=int8"});
}

void quantize_layers(graph::Graph& graph) {
  for (graph::Node& node : graph.nodes) {
    if (node.is<graph::LinearOp>()) node.as<graph::LinearOp>().quantize = Quantize::int8;
    if (node.is<graph::ConvOp>()) node.as<graph::ConvOp>().spec.quantize = Quantize::int8;
  }
}

/// With `copies`, the first two products read copies, which they have to round themselves.
void build_block(GraphCase& g, bool copies) {
  const auto copied = [&](graph::Value value) {
    return copies ? g.apply(Function::maximum, {value, value}) : value;
  };
  const graph::Value x = g.input({-1, 2, 88});
  const graph::Value normed = g.add(NormSpec{NormKind::layer, 1e-5F}, {x}, {-1, 2, 88});
  const graph::Value wide = g.activate(g.linear(copied(normed), 200), Activation::gelu());
  const graph::Value narrow = g.linear(copied(wide), 88);
  const graph::Value product = g.apply(Function::multiply, {narrow, normed});
  g.output(g.linear(product, 80));
  g.output(g.linear(product, 90));
  g.output(normed);
  quantize_layers(g.graph);
}

TEST(Quantize, AProgramRoundsRowsWhereTheyAreMade) {
  Random random(10);
  GraphCase fused(random);
  build_block(fused, false);
  const graph::Program program(fused.graph);
  EXPECT_EQ(fused.steps(program),
            (std::vector<std::string>{"layer_norm + quantize", "int8 linear + gelu + quantize",
                                      "int8 linear", "multiply", "quantize", "int8 linear x2"}));
  fused.expect_unfused_outputs(program, 3, 2 * int8_accuracy);

  Random same(10);
  GraphCase apart(same);
  build_block(apart, true);
  const graph::Program separate(apart.graph);
  for (const Index batch : {1, 9, 60}) {
    for (const int workers : {1, 3, 16}) {
      TestExecutor executor(workers);
      EXPECT_EQ(fused.run(program, batch, {.executor = &executor}), apart.run(separate, batch));
    }
  }
}

TEST(Quantize, OnlyFrozenWeightsAreRounded) {
  Random random(11);
  GraphCase g(random);
  g.freezes = false;
  g.output(g.linear(g.reshape(g.conv(g.input({-1, 32, 2, 2}), 32, 3), {-1, 128}), 64));
  quantize_layers(g.graph);
  g.expect_unfused_outputs(graph::Program(g.graph), 2);
}

}  // namespace
}  // namespace treadle::test
