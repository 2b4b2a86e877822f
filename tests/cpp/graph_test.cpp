#include <algorithm>
#include <chrono>
#include <thread>

#include "graph/arena.hpp"
#include "graph/plan.hpp"
#include "graph/strides.hpp"
#include "graph_case.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"
#include "treadle/error.hpp"

namespace treadle::test {
namespace {

/// Grows a graph of images from random earlier values, so that it has branches and dead ends.
class RandomGraph {
 public:
  using Value = graph::Value;

  RandomGraph(Random& random, GraphCase& into) : random_(random), g_(into) {
    const Dims image{-1, random.pick<Index>({3, 8, 16, 20}), random.between(1, 6),
                     random.between(1, 6)};
    images_ = {g_.input(image, random.type())};
    images_[0] = g_.apply(Function::copy, images_);
    for (Index count = random.between(3, 16); count > 0; --count) {
      g_.freezes = !random.one_in(5);
      images_.push_back(grow(random.one_in(4) ? any() : images_.back()));
    }
    g_.output(images_.back());
    while (random.one_in(2)) g_.output(any());
  }

 private:
  Value any() { return images_[random_.between(0, std::ssize(images_) - 1)]; }

  Value any_like(Value x) {
    for (int tries = 0; tries < 8; ++tries) {
      if (const Value other = any(); g_.shape(other) == g_.shape(x)) return other;
    }
    return x;
  }

  Value transformer_block(Value x) {
    const Dims image = g_.shape(x);
    const Index positions = image[2] * image[3];
    const Value tokens = g_.reshape(g_.permute(x, {0, 2, 3, 1}), {-1, positions, image[1]});
    const auto heads = [&] {
      return g_.permute(g_.reshape(g_.linear(tokens, 12), {-1, positions, 3, 4}), {0, 2, 1, 3});
    };
    const Value attended = g_.add(AttentionSpec{0.5F, random_.one_in(2)},
                                  {heads(), heads(), heads()}, {-1, 3, positions, 4});
    const Value joined = g_.reshape(g_.permute(attended, {0, 2, 1, 3}), {-1, positions, 12});
    const Value sum = g_.apply(Function::add, {tokens, g_.linear(joined, image[1])});
    const Value normal = g_.add(NormSpec{NormKind::layer, 0.5F}, {sum}, g_.shape(sum));
    return g_.reshape(g_.permute(normal, {0, 2, 1}), image);
  }

  Value grow(Value x) {
    Dims shape = g_.shape(x);
    switch (random_.between(0, 12)) {
      case 0:
        return g_.conv(x, random_.pick<Index>({shape[1], 8, 16}), random_.pick<Index>({1, 3}));
      case 1:
        return g_.batch_norm(g_.conv(x, shape[1], 3, random_.pick<Index>({1, shape[1]})));
      case 2:
        return g_.batch_norm(x);
      case 3:
        return g_.activate(x, random_.activation());
      case 4:
        return g_.apply(random_.pick({Function::add, Function::maximum}), {x, any_like(x)});
      case 5:
        return g_.apply(Function::add, {g_.conv(x, shape[1], 1), any_like(x)});
      case 6:
        return g_.apply(Function::add,
                        {x, g_.weight(random_.pick<Dims>({{shape[1], 1, 1}, {shape[3]}}))});
      case 7:
        return g_.linear(x, shape[3], random_.one_in(2));
      case 8:
        return transformer_block(x);
      case 9:
        return g_.permute(x, {0, 1, 3, 2});
      case 10: {
        const Value other = any_like(x);
        shape[1] *= 2;
        const Value both = g_.add(ConcatSpec{1}, {x, other}, shape);
        return g_.add(graph::Slice{1, g_.graph.sizes.constant(1), 2}, {both}, g_.shape(x));
      }
      case 11:
        ++shape[3];
        return g_.conv(g_.add(PadSpec{{0, 0, 0, random_.between(0, 1)}}, {x}, shape), 8, 3);
      default:
        return g_.add(PoolSpec{.kernel = {3, 3}, .stride = {1, 1}, .padding = {1, 1}}, {x}, shape);
    }
  }

  Random& random_;
  GraphCase& g_;
  std::vector<Value> images_;
};

TEST(Program, RandomGraphsEqualTheirUnfusedForm) {
  for_each_seed(is_small() ? 10 : 150, [](Random& random) {
    GraphCase g(random);
    const RandomGraph built(random, g);
    const graph::Program program(g.graph);
    for (const Index batch : {Index{1}, random.between(0, 4)}) {
      TestExecutor executor(random.workers(), Schedule::in_turn);
      g.expect_unfused_outputs(program, batch, 1e-4, {.executor = &executor});
    }
  });
}

TEST(Program, BandsGiveTheBitsOfWholeImages) {
  for_each_seed(is_small() ? 1 : 8, [](Random& random) {
    GraphCase g(random);
    const Index kernel = random.pick<Index>({3, 5});
    const Index stride = random.between(1, 2);
    const Index padding = random.between(0, kernel);
    const Dims image{-1, 4, random.between(70, 90), random.between(90, 110)};
    const auto filtered = [&](int axis) {
      return (image[axis] + 2 * padding - kernel) / stride + 1;
    };
    const ConvSpec spec{.in_channels = 96,
                        .out_channels = 96,
                        .kernel = {kernel, kernel},
                        .stride = {stride, stride},
                        .padding = {padding, padding},
                        .groups = 96,
                        .activation = random.activation()};
    const graph::Value wide = g.conv(g.conv(g.input(image), 4, 1), 96, 1);
    const graph::Value middle =
        g.add(graph::ConvOp{spec},
              {g.activate(wide, random.activation()), g.weight({96, 1, kernel, kernel})},
              {-1, 96, filtered(2), filtered(3)});
    g.output(g.apply(Function::abs, {g.conv(middle, 5, 1)}));
    const graph::Program program(g.graph);
    const Index batch = random.between(1, 2);
    const auto run_on = [&](int workers, const char* kernel_name) {
      TestExecutor executor(workers, Schedule::in_turn);
      const GraphCase::Call call = g.call(program, batch);
      EXPECT_EQ(program.profile(call.arguments(), {.executor = &executor}).at(1).kernel,
                kernel_name);
      return call.outputs[0].values();
    };
    EXPECT_TRUE(same_bits(run_on(static_cast<int>(random.between(1, 2)), "bands"),
                          run_on(64, "pointwise, depthwise")));
  });
}

TEST(ThreadsOfProgram, ForkOnceAndAreTheSameToTheBit) {
  Random random(1);
  GraphCase g(random);
  build_every_layer(g);
  const graph::Program program(g.graph);
  g.expect_unfused_outputs(program, 3);
  EXPECT_TRUE(expect_same_on_any_threads(
      random, [&](const Context& context) { return g.run(program, 3, context)[0]; }));
  for (const Schedule schedule : {Schedule::together, Schedule::in_turn}) {
    TestExecutor executor(3, schedule);
    const GraphCase::Call call = g.call(program, 3);
    program.run(call.arguments(), {.executor = &executor});
    EXPECT_EQ(executor.runs(), 1);
    EXPECT_TRUE(same_bits(call.outputs[0].values(), g.run(program, 3)[0]));
  }
}

TEST(ThreadsOfProgram, ShareItAtDifferentShapes) {
  Random random(1);
  GraphCase g(random);
  build_every_layer(g);
  const graph::Program program(g.graph);
  std::vector<Values> results(4);
  on_threads(4,
             [&](int thread) { results[thread] = g.run(program, 1 + thread, {.threads = 1})[0]; });
  for (int thread = 0; thread < 4; ++thread) {
    EXPECT_TRUE(same_bits(results[thread], g.run(program, 1 + thread)[0]));
  }
}

TEST(Program, KeepsImagesChannelsLastInAnArenaThatDoesNotGrowWithDepth) {
  Random random(1);
  GraphCase g(random);
  graph::Value x = g.conv(g.input({-1, 3, 4, 4}), 16, 1);
  for (int block = 0; block < 6; ++block) {
    const graph::Value inner = g.activate(g.batch_norm(g.conv(x, 16, 3)), Activation::relu());
    x = g.apply(Function::add, {g.batch_norm(g.conv(inner, 16, 3)), x});
  }
  g.output(g.linear(g.permute(x, {0, 2, 3, 1}), 2));
  const graph::Program program(g.graph);
  const GraphCase::Call call = g.call(program, 2);
  const graph::Reads reads(program.graph());
  const graph::Arguments arguments = call.arguments();
  const graph::Plan plan(program.graph(), reads, arguments);
  EXPECT_EQ(plan.steps().size(), 14);
  EXPECT_EQ(plan.arena_bytes(), 2 * (2 * 16 * 4 * 4 * 4));
  g.expect_unfused_outputs(program, 2, 1e-4);
}

TEST(Program, AnEmptyBroadcastOfAResultIsNoPlaceForIt) {
  Random random(1);
  GraphCase g(random);
  g.output(g.add(graph::Expand{}, {g.apply(Function::abs, {g.input({1, 4096})})}, {-1, 4096}));
  const graph::Program program(g.graph);
  GraphCase::Call call = g.call(program, 0);
  const Tensor beside({4096});
  call.output_views[0] = beside.viewed_as({0, 4096}, {0, 1}).view();
  program.run(call.arguments());
  EXPECT_TRUE(beside.untouched());
}

TEST(Program, RefusesBadArgumentsBeforeItWrites) {
  Random random(1);
  GraphCase g(random);
  const graph::Value x = g.input({-1, 4});
  g.output(g.apply(Function::abs, {x}));
  g.output(g.linear(x, 3));
  const graph::Program program(g.graph);
  const auto expect_refusal = [&](const auto& spoil,
                                  std::initializer_list<std::string_view> words) {
    GraphCase::Call call = g.call(program, 2);
    spoil(call);
    expect_error([&] { program.run(call.arguments()); }, words);
    EXPECT_TRUE(call.outputs[0].untouched());
  };
  expect_refusal([](auto& call) { call.symbols = {3}; }, {"input", "[2, 4]", "[3, 4]"});
  expect_refusal([](auto& call) { call.symbols = {}; }, {"symbols"});
  expect_refusal([](auto& call) { call.packed[0] = {}; }, {"packed", "linear"});
  expect_refusal([](auto& call) { call.packed = {}; }, {"packed", "expected 1"});
  expect_refusal([](auto& call) { call.output_views[1].shape[1] = 4; }, {"output", "[2, 3]"});

  g.graph.outputs = {g.add(graph::Slice{1, g.graph.sizes.constant(2)}, {x}, {-1, 3})};
  expect_error([&] { g.run(graph::Program(g.graph), 2); }, {"slice", "[2, 4]"});
  expect_error([&] { g.add(MatmulSpec{}, {x}, {}); }, {"input 1", "matmul"});
}

TEST(Program, StopsBetweenStepsAndRunsAgain) {
  Random random(1);
  GraphCase g(random);
  graph::Value x = g.input({-1, 64});
  for (int layer = 0; layer < 6; ++layer) x = g.linear(x, 64);
  g.output(x);
  const graph::Program program(g.graph);
  const std::vector<Values> expected = g.run(program, 64);
  const auto stop = [caller = std::this_thread::get_id()] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    throw Error("stopped");
  };
  // The other workers come after the caller has stopped, and must find nothing left to do.
  TestExecutor in_turn(4, Schedule::in_turn);
  for (const Context& context : {Context{.threads = 1}, Context{.executor = &in_turn}}) {
    GraphCase::Call call = g.call(program, 64);
    expect_error([&] { program.run(call.arguments(), context, {stop, {}}); }, {"stopped"});
    EXPECT_TRUE(call.outputs[0].untouched());
    program.run(call.arguments(), context, {[] {}, {}});
    EXPECT_EQ(call.outputs[0].values(), expected[0]);
    program.run(call.arguments(), context, {stop, std::chrono::hours(1)});
  }
  EXPECT_GT(in_turn.most_workers(), 1);
}

TEST(Sizes, AreEqualFormulasThatRoundAsPythonDoes) {
  using enum graph::Arithmetic;
  graph::Sizes sizes;
  const graph::Size s = sizes.symbol(0);
  const graph::Size two = sizes.constant(2);
  EXPECT_EQ(sizes.apply(add, s, two), sizes.apply(add, two, s));
  EXPECT_EQ(sizes.known(sizes.apply(multiply, two, two)), 4);
  EXPECT_EQ(sizes.difference(sizes.apply(add, s, two), s), 2);
  EXPECT_EQ(sizes.difference(sizes.apply(multiply, s, two), s), std::nullopt);
  const graph::Shape shape{sizes.apply(divide, s, two), sizes.apply(remainder, s, two)};
  EXPECT_EQ(sizes.evaluate(std::vector<Index>{-3})[shape], (Dims{-2, 1}));
  expect_error([&] { sizes.evaluate(std::vector{std::numeric_limits<Index>::max()}); },
               {"overflow"});
}

TEST(Arena, NeverGivesOneByteToTwoLiveBuffers) {
  for_each_seed(50, [](Random& random) {
    std::vector<graph::Lifetime> all;
    for (std::size_t step = 0; step < 30; step += random.between(0, 1)) {
      all.push_back({random.between(0, 999), step, step + random.between(0, 6)});
    }
    const Index bytes = graph::place_in_arena(all);
    for (auto a = all.begin(); a != all.end(); ++a) {
      ASSERT_LE(a->offset + a->bytes, bytes);
      ASSERT_TRUE(std::none_of(a + 1, all.end(), [&](const graph::Lifetime& b) {
        return b.first_step <= a->last_step &&
               std::max(a->offset, b.offset) < std::min(a->offset + a->bytes, b.offset + b.bytes);
      }));
    }
  });
}

TEST(Strides, OfAReshapeNameTheSameElements) {
  int views = 0;
  for_each_seed(300, [&](Random& random) {
    Dims from{1, 1, 1};
    Dims to{1, 1, 1, 1};
    for (const Index factor : {2, 2, 3, 3}) {
      from[static_cast<int>(random.between(0, 2))] *= factor;
      to[static_cast<int>(random.between(0, 3))] *= factor;
    }
    const Tensor tensor = random.input(from, DataType::f32);
    const std::optional<Dims> strides = graph::reshaped_strides(tensor.view(), to);
    EXPECT_TRUE(strides || tensor.view().strides != dense_strides(from));
    if (!strides) return;
    ++views;
    EXPECT_EQ(tensor.viewed_as(to, *strides).values(), tensor.values());
  });
  EXPECT_GT(views, 0);
}

}  // namespace
}  // namespace treadle::test
