// What a step of decoding adds: its fusions, caches that are written in place, and kept plans.
#include <algorithm>

#include "graph/kept_run.hpp"
#include "graph_case.hpp"
#include "support/compare.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

using graph::Value;

Value spelled_rotary(GraphCase& g, Value x, Index second_start) {
  using enum Function;
  const Dims shape = g.shape(x);
  const auto half = [&](Index start) {
    return g.add(graph::Slice{3, g.graph.sizes.constant(start)}, {x},
                 {shape[0], shape[1], shape[2], shape[3] / 2});
  };
  const Value swapped =
      g.add(ConcatSpec{3}, {g.apply(negate, {half(second_start)}), half(0)}, shape);
  const auto angles = [&] { return g.input({shape[2], shape[3]}); };
  return g.apply(add, {g.apply(multiply, {x, angles()}), g.apply(multiply, {swapped, angles()})});
}

Index count_of(const GraphCase& g, const graph::Program& program, const std::string& step) {
  return std::ranges::count(g.steps(program), step);
}

TEST(Decoding, RotaryEmbeddingIsOneStep) {
  for_each_seed(12, [](Random& random) {
    GraphCase g(random);
    const Index half = random.between(1, 40);
    const Value x = g.input({-1, random.between(1, 3), random.between(1, 4), 2 * half});
    g.output(spelled_rotary(g, x, half));
    g.output(spelled_rotary(g, x, half - 1));
    const graph::Program program(g.graph);
    EXPECT_EQ(count_of(g, program, "rotary"), 1);
    g.expect_unfused_outputs(program, 2);
  });
}

TEST(Decoding, RepeatedHeadsAreReadOnce) {
  for (const bool is_in_a_row : {true, false}) {
    Random random(1);
    GraphCase g(random);
    const auto repeated = [&] {
      const Value heads = g.input(is_in_a_row ? Dims{-1, 2, 1, 9, 16} : Dims{-1, 1, 2, 9, 16});
      return g.reshape(g.add(graph::Expand{}, {heads}, {-1, 2, 2, 9, 16}), {-1, 4, 9, 16});
    };
    const Dims queries{-1, 4, 1, 16};
    g.output(g.add(AttentionSpec{}, {g.input(queries), repeated(), repeated()}, queries));
    const graph::Program program(g.graph);
    EXPECT_EQ(count_of(g, program, "copy"), is_in_a_row ? 0 : 2);
    g.expect_unfused_outputs(program, 2);
  }
}

TEST(Decoding, AGateAndItsProductAreOneStep) {
  for_each_seed(12, [](Random& random) {
    GraphCase g(random);
    const Index width = random.pick({random.between(1, 8), random.between(9, 300)});
    const Value x = g.input({-1, random.between(1, 70)});
    const Value gate = g.activate(g.linear(x, width), Activation::silu());
    g.output(g.apply(Function::multiply, {g.linear(x, width), gate}));
    const graph::Program program(g.graph);
    EXPECT_EQ(count_of(g, program, "gated linears + silu"), 1);
    g.expect_unfused_outputs(program, random.pick({1, 7, 50}));
  });
}

TEST(Decoding, ACacheThatBeginsWithItsPastIsOnlyAppendedTo) {
  Random random(1);
  GraphCase g(random);
  g.output(g.add(ConcatSpec{1}, {g.input({2, 3, 4}), g.input({2, 1, 4})}, {2, 4, 4}));
  const graph::Program program(g.graph);
  GraphCase::Call call = g.call(program, 1);
  program.run(call.arguments());
  const Values expected = call.outputs[0].values();
  const Tensor cache = Tensor({2, 6, 4}).fill(7);
  const Tensor past = cache.viewed_as({2, 3, 4}, {24, 4, 1}).assign(call.inputs[0].values());
  const Tensor present = cache.viewed_as({2, 4, 4}, {24, 4, 1});
  call.input_views[0] = past.view();
  call.output_views[0] = present.view();
  program.run(call.arguments());
  EXPECT_EQ(present.values(), expected);
  EXPECT_EQ(std::ranges::count(cache.values(), 7), 2 * 2 * 4);
}

/// Most nodes have fixed sizes, and a few follow the symbol, as in a decoder.
void build_decoder(GraphCase& g) {
  Value x = g.input({1, 32});
  for (int layer = 0; layer < 6; ++layer) x = g.apply(Function::add, {g.linear(x, 32), x});
  const Value keys = g.reshape(g.apply(Function::abs, {g.input({-1, 32})}), {1, 1, -1, 32});
  const Value mask = g.apply(Function::exp, {g.input({-1})});
  x = g.add(AttentionSpec{}, {g.reshape(x, {1, 1, 1, 32}), keys, keys, mask}, {1, 1, 1, 32});
  for (int layer = 0; layer < 6; ++layer) x = g.apply(Function::add, {g.linear(x, 32), x});
  g.output(x);
  g.output(keys);
  g.output(g.apply(Function::negate, {mask}));
}

TEST(KeptRun, GivesAFreshRunsBitsWhateverChanges) {
  for_each_seed(6, [](Random& random) {
    GraphCase g(random);
    g.freezes = !random.one_in(3);
    (random.one_in(4) ? build_every_layer : build_decoder)(g);
    const graph::Program program(g.graph);
    const std::vector<PackedWeights> packed = g.call(program, 1).packed;
    graph::KeptRun kept;
    for (const Index length : {2, 2, 3, 4, 1, 2, 0, 5, 5}) {
      GraphCase::Call calls[] = {g.call(program, length), g.call(program, length)};
      for (GraphCase::Call& call : calls) call.packed = packed;
      const Context context{.threads = random.one_in(5) ? 2 : 1};
      program.run(calls[0].arguments(), context);
      program.run(calls[1].arguments(), context, {}, &kept);
      for (std::size_t i = 0; i < calls[0].outputs.size(); ++i) {
        EXPECT_TRUE(same_bits(calls[1].outputs[i].values(), calls[0].outputs[i].values()));
      }
      if (length != 4) continue;
      calls[1].symbols = {3};
      expect_error([&] { program.run(calls[1].arguments(), context, {}, &kept); }, {"input"});
    }
  });
}

TEST(KeptRun, VisitsOnlyTheStepsThatAChangeReaches) {
  Random random(1);
  GraphCase g(random);
  build_decoder(g);
  const graph::Program program(g.graph);
  GraphCase::Call calls[] = {g.call(program, 3), g.call(program, 2)};
  for (GraphCase::Call& call : calls) {
    for (TensorView& output : call.output_views) {
      call.outputs.emplace_back(output.shape);
      output = call.outputs.back().view();
    }
  }
  calls[1].input_views[0] = calls[0].input_views[0];
  graph::Plan plan = program.plan(calls[0].arguments());
  const std::optional<std::vector<std::size_t>> steps = plan.update(calls[1].arguments());
  EXPECT_EQ(plan.steps().size(), 16);
  // The keys, the mask, attention, and the makers of the other two outputs.
  EXPECT_EQ(steps.value_or(std::vector<std::size_t>()).size(), 5);
}

}  // namespace
}  // namespace treadle::test
