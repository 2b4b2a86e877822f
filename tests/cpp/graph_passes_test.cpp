// Each test runs the passes that it names, and looks at the steps that are left and at the answers.
#include <cmath>

#include "graph/passes/passes.hpp"
#include "graph_case.hpp"
#include "support/compare.hpp"

namespace treadle::test {
namespace {

using Steps = std::vector<std::string>;

class Passes : public testing::Test {
 protected:
  using Value = graph::Value;
  using enum Function;

  graph::Graph after(std::initializer_list<void (*)(graph::Graph&)> passes) const {
    graph::Graph result = g.graph;
    graph::simplify_views(result);
    for (const auto pass : passes) pass(result);
    return result;
  }

  /// Copies are left out, since they follow from the random layouts of the inputs.
  Steps steps_after(std::initializer_list<void (*)(graph::Graph&)> passes,
                    double tolerance = 2e-5) const {
    const graph::Program program(after(passes), graph::Program::Fusion::none);
    g.expect_unfused_outputs(program, 3, tolerance);
    Steps steps = g.steps(program);
    std::erase(steps, "copy");
    return steps;
  }

  Value times(Value x, float factor) { return g.apply(multiply, {x, g.constant(factor)}); }

  Value spelled_gelu(Value x, float cubic) {
    const Value cube = g.apply(multiply, {g.apply(multiply, {x, x}), x});
    const Value angle = times(g.apply(add, {x, times(cube, cubic)}), 0.7978845608F);
    const Value gate = g.apply(add, {g.activate(angle, Activation::tanh()), g.constant(1)});
    return g.apply(multiply, {times(x, 0.5F), gate});
  }

  Value spelled_rms_norm(Value x, const Dims& means) {
    const Value mean = g.add(ReductionSpec{}, {g.apply(multiply, {x, x})}, means);
    const Value deviation = g.apply(sqrt, {g.apply(add, {mean, g.constant(0.1F)})});
    return g.apply(multiply,
                   {x, g.add(graph::one_function(divide), {g.constant(1), deviation}, means)});
  }

  Value padded_conv(const PadSpec& pad) {
    const Value padded = g.add(pad, {g.input({-1, 4, 6, 6})}, {-1, 4, 7, 9});
    const ConvSpec spec{.in_channels = 4, .out_channels = 5, .kernel = {3, 3}, .stride = {2, 2}};
    return g.add(graph::ConvOp{spec}, {padded, g.weight({5, 4, 3, 3}, 0.2)}, {-1, 5, 3, 4});
  }

  Random random{1};
  GraphCase g{random};
};

TEST_F(Passes, RemoveWhatNoOutputNeeds) {
  const Value x = g.input({-1, 4});
  g.apply(exp, {g.apply(abs, {x})});
  g.output(g.apply(negate, {x}));
  graph::remove_dead_nodes(g.graph);
  EXPECT_EQ(g.graph.nodes.size(), 1);
  graph::remove_unused_values(g.graph);
  EXPECT_EQ(g.graph.values.size(), 2);
}

TEST_F(Passes, JoinViewsAndDropThoseThatChangeNothing) {
  const Value x = g.input({-1, 3, 3});
  g.output(g.permute(g.permute(x, {0, 2, 1}), {1, 0, 2}));
  g.output(g.reshape(g.reshape(g.apply(copy, {x}), {-9}), {-1, 3, 3}));
  g.output(g.permute(x, {0, 2, 1}));
  EXPECT_EQ(after({}).nodes.size(), 2);
  EXPECT_EQ(steps_after({}), Steps{});
}

TEST_F(Passes, MergeEqualNodesAlone) {
  const Value x = g.input({-1, 4});
  for (const float factor : {2.0F, 2.0F, 3.0F}) g.output(times(x, factor));
  EXPECT_EQ(steps_after({graph::merge_equal_nodes}),
            (Steps{"fill", "multiply", "fill", "multiply"}));
}

TEST_F(Passes, MergeNoZeroWithMinusZero) {
  const Value x = g.input({-1, 4});
  for (const float zero : {0.0F, -0.0F}) {
    g.output(times(x, zero));
    g.output(g.activate(x, Activation::clamp(zero, 1)));
    g.output(g.activate(x, Activation::clamp(-1, zero)));
  }
  EXPECT_EQ(after({graph::merge_equal_nodes}).nodes.size(), g.graph.nodes.size());
}

TEST_F(Passes, RecogniseGeluByItsConstants) {
  const Value x = g.input({-1, 40});
  g.output(spelled_gelu(x, 0.044715F));
  EXPECT_EQ(steps_after({graph::recognise_gelu}), Steps{"gelu_tanh"});
  g.graph.outputs = {spelled_gelu(x, 0.05F)};
  EXPECT_GT(steps_after({graph::recognise_gelu}).size(), 8);
}

TEST_F(Passes, RecogniseRmsNormOverTheLastAxisAlone) {
  const Value x = g.input({-1, 20, 20});
  g.output(g.apply(multiply, {spelled_rms_norm(x, {-1, 20, 1}), g.weight({20})}));
  EXPECT_EQ(steps_after({graph::recognise_rms_norm}), Steps{"rms_norm"});
  g.graph.outputs = {spelled_rms_norm(x, {-1, 1, 20})};
  EXPECT_GT(steps_after({graph::recognise_rms_norm}).size(), 5);
}

TEST_F(Passes, AbsorbTheCastOfAWeightOnlyIfTheLayerRounds) {
  const Value x = g.input({-1, 24}, DataType::bf16);
  const Value rounded =
      g.add(graph::one_function(round_to_bf16), {g.weight({24, 8})}, {24, 8}, DataType::bf16);
  const auto product = [&](Math math) {
    return g.add(graph::LinearOp{math}, {x, g.permute(rounded, {1, 0})}, {-1, 8});
  };
  g.output(product(Math::bf16));
  EXPECT_EQ(steps_after({graph::absorb_weight_casts, graph::pack_frozen_weights}), Steps{"linear"});
  EXPECT_TRUE(
      after({graph::absorb_weight_casts, graph::pack_frozen_weights}).recipes.at(0).transposed);
  g.graph.outputs = {product(Math::f32)};
  EXPECT_EQ(steps_after({graph::absorb_weight_casts}), (Steps{"round", "linear"}));
}

TEST_F(Passes, FoldZerosButNoOtherPadding) {
  g.output(padded_conv({.before = {0, 0, 0, 1}}));
  EXPECT_EQ(steps_after({graph::fold_padding}), Steps{"conv"});
  for (const PadSpec& pad : {PadSpec{.before = {0, 0, 0, 1}, .value = 1},
                             PadSpec{{0, 0, 0, 1}, PadMode::reflect}, PadSpec{{0, 0, -1, 1}}}) {
    g.graph.outputs = {padded_conv(pad)};
    EXPECT_EQ(steps_after({graph::fold_padding}), (Steps{"pad", "conv"}));
  }
}

TEST_F(Passes, FoldABatchNormIntoFrozenWeightsThatServeItAlone) {
  const Value x = g.input({-1, 6, 5, 5});
  const ConvSpec spec{
      .in_channels = 6, .out_channels = 4, .kernel = {2, 2}, .groups = 2, .transposed = true};
  g.output(g.batch_norm(g.add(graph::ConvOp{spec}, {x, g.weight({6, 2, 2, 2})}, {-1, 4, 6, 6})));
  g.output(g.batch_norm(g.conv(x, 9, 3, 3)));
  EXPECT_EQ(steps_after({graph::fold_batch_norms, graph::pack_frozen_weights}),
            Steps(2, "conv + batch_norm"));

  const Value shared = g.conv(x, 4, 1);
  g.freezes = false;
  g.graph.outputs = {g.batch_norm(g.conv(x, 4, 1)), shared};
  g.freezes = true;
  g.output(g.batch_norm(shared));
  EXPECT_EQ(after({graph::fold_batch_norms}).nodes.size(), 4);
}

TEST_F(Passes, FuseBiasResidualAndActivationInThatOrder) {
  const Value x = g.input({-1, 5, 16});
  const Value biased = g.apply(add, {g.linear(x, 16, false), g.weight({16})});
  g.output(g.activate(g.apply(add, {x, biased}), Activation::gelu()));
  const Value image = g.input({-1, 4, 5, 5});
  g.output(g.apply(add, {g.activate(g.conv(image, 4, 3), Activation::relu()), image}));
  EXPECT_EQ(steps_after({graph::fuse_epilogues}),
            (Steps{"linear + residual + gelu", "conv + relu", "add"}));
}

TEST_F(Passes, FuseNothingIntoAResultThatOthersRead) {
  const Value y = g.linear(g.input({-1, 8}), 8);
  g.graph.outputs = {g.activate(y, Activation::relu()), y};
  const Value z = g.linear(y, 8);
  g.output(g.apply(add, {z, z}));
  EXPECT_EQ(steps_after({graph::fuse_epilogues}), (Steps{"linear", "relu", "linear", "add"}));
}

TEST_F(Passes, SliceTheRowsOfAProductBeforeItButNotItsColumns) {
  const Value x = g.input({-1, 5, 8});
  const graph::Size four = g.graph.sizes.constant(4);
  g.output(g.add(graph::Slice{1, four}, {g.linear(x, 6)}, {-1, 1, 6}));
  g.output(g.add(graph::Slice{2, four}, {g.linear(x, 6)}, {-1, 5, 2}));
  const graph::Program program(after({graph::slice_before_linears}), graph::Program::Fusion::none);
  g.expect_unfused_outputs(program, 3);
  std::vector<Dims> products;
  for (const StepTime& step : program.profile(g.call(program, 3).arguments())) {
    if (step.operation == "linear") products.push_back(step.shape);
  }
  EXPECT_EQ(products, (std::vector<Dims>{{3, 6}, {15, 6}}));
}

TEST_F(Passes, PackEachFrozenWeightOnce) {
  const Value x = g.input({-1, 8});
  const Value weight = g.weight({8, 8});
  const Value once = g.add(graph::LinearOp{.activation = Activation::relu()}, {x, weight}, {-1, 8});
  g.freezes = false;
  g.output(g.linear(g.add(graph::LinearOp{}, {once, weight}, {-1, 8}), 3));
  const graph::Program program(after({graph::pack_frozen_weights}), graph::Program::Fusion::none);
  EXPECT_EQ(program.graph().recipes.size(), 1);
  EXPECT_FALSE(program.reads(1));
  EXPECT_TRUE(program.reads(2));
  g.expect_unfused_outputs(program, 2);
}

TEST_F(Passes, MergeProductsThatShareAnInputAndWaitForNothing) {
  const Value x = g.input({-1, 5, 16});
  for (const Index features : {16, 70, 3}) g.output(g.linear(x, features));
  g.output(g.apply(add, {g.linear(x, 16), g.apply(abs, {g.graph.outputs[0]})}));
  EXPECT_EQ(steps_after({graph::merge_equal_nodes, graph::fuse_epilogues, graph::merge_linears}),
            (Steps{"linear x3", "abs", "linear + residual"}));
}

TEST_F(Passes, JoinSeparableConvsUpToAnImageThatOthersRead) {
  const Value x = g.input({-1, 4, 5, 5});
  const auto rest = [&](Value wide) { return g.conv(g.conv(wide, 16, 3, 16), 4, 1); };
  g.output(g.apply(add, {rest(g.conv(x, 16, 1)), x}));
  g.output(g.conv(x, 16, 1));
  g.output(rest(g.graph.outputs[1]));
  EXPECT_EQ(
      steps_after({graph::fuse_epilogues, graph::pack_frozen_weights, graph::join_separable_convs}),
      (Steps{"conv x3 + residual", "conv", "conv x2"}));
}

TEST_F(Passes, ExpandABatchNormToItsDefinition) {
  g.output(g.add(
      graph::BatchNorm{0.5F},
      {g.input({-1, 2, 3}), g.weight({2}), g.weight({2}, 0.2, 1), g.weight({2}), g.weight({2})},
      {-1, 2, 3}));
  const graph::Program program(g.graph);
  std::vector<Values> in;
  for (const Tensor& tensor : g.call(program, 1).inputs) in.push_back(tensor.values());
  Values expected;
  for (std::size_t i = 0; i < 6; ++i) {
    const std::size_t c = i / 3;
    expected.push_back((in[0][i] - in[1][c]) / std::sqrt(in[2][c] + 0.5) * in[3][c] + in[4][c]);
  }
  EXPECT_TRUE(is_close(g.run(program, 1)[0], expected, f32_accuracy));
  EXPECT_EQ(g.steps(program), (Steps{"add + sqrt + divide", "subtract + multiply + add"}));
}

TEST_F(Passes, FuseChainsButNotWhatIsBroadcast) {
  const Value y = times(g.input({-1, 9}), 2);
  const Value gated = g.apply(multiply, {y, g.activate(y, Activation::sigmoid())});
  g.output(g.apply(add, {gated, g.apply(exp, {g.weight({9})})}));
  EXPECT_EQ(steps_after({graph::fuse_chains}),
            (Steps{"exp", "multiply + sigmoid + multiply + add"}));
}

TEST_F(Passes, CutAChainAtItsLimits) {
  Value x = g.input({-1, 9});
  for (int i = 0; i < 30; ++i) x = g.apply(negate, {x});
  for (int i = 0; i < 10; ++i) x = g.apply(add, {x, g.input({-1, 9})});
  g.output(x);
  EXPECT_EQ(steps_after({graph::fuse_chains}).size(), 3);
}

}  // namespace
}  // namespace treadle::test
