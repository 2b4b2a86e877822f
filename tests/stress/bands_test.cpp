// Separable convolutions of any geometry, on images that are large enough to run in bands.
#include <iostream>

#include "base/fail.hpp"
#include "graph_case.hpp"
#include "support/compare.hpp"
#include "support/conv_reference.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

ConvSpec random_depthwise(Random& random, Index channels) {
  const Dims pair{0, 0};
  ConvSpec spec{channels, channels, pair, pair, pair, pair, pair, pair};
  spec.groups = channels;
  spec.activation = random.activation();
  for (int axis = 0; axis < 2; ++axis) {
    spec.kernel[axis] = random.pick({1, 2, 3, 3, 5});
    spec.stride[axis] = random.pick({1, 1, 2, 3});
    spec.dilation[axis] = random.pick({1, 1, 1, 2});
    spec.padding[axis] = random.between(0, random.pick({2, 2, 12}));
    spec.padding_end[axis] = random.between(0, random.pick({2, 2, 12}));
  }
  return spec;
}

TEST(Bands, OfAnyGeometryGiveTheBitsOfWholeImages) {
  int banded = 0;
  for_each_seed(40, [&](Random& random) {
    const auto workers = static_cast<int>(random.between(1, 3));
    const Index batch = random.between(1, 3);
    const Index channels = 16 * random.between(2, 10);
    const ConvSpec spec = random_depthwise(random, channels);
    const Index pixels = workers * 180'000 / (batch * channels);
    const Index width = random.between(9, random.pick({pixels / 9, Index{30}, Index{12}}));
    const Dims wide{1, channels, pixels / width, width};
    SCOPED_TRACE(join(batch, " of ", wide, " on ", workers, " workers, kernel ", spec.kernel,
                      ", stride ", spec.stride, ", padding ", spec.padding, spec.padding_end));

    GraphCase g(random);
    graph::Value x = g.conv(g.input({-1, 2, wide[2], wide[3]}), random.between(1, 6), 1);
    x = g.activate(g.conv(x, channels, 1), random.activation());
    if (random.one_in(4)) x = g.apply(Function::abs, {x});  // The bands then start after it.
    Dims shape = conv_output_shape(spec, wide);
    shape[0] = -1;
    x = g.conv(g.add(graph::ConvOp{spec}, {x, g.weight(conv_weight_shape(spec))}, shape),
               random.between(1, 20), 1);
    if (random.one_in(3)) x = g.apply(Function::add, {x, g.input(g.shape(x), random.type())});
    g.output(g.apply(Function::abs, {x}));

    const graph::Program program(g.graph);
    const GraphCase::Call call = g.call(program, batch);
    TestExecutor few(workers, Schedule::in_turn);
    for (const StepTime& step : program.profile(call.arguments(), {.executor = &few})) {
      banded += step.kernel == "bands" ? 1 : 0;
    }
    TestExecutor many(64, Schedule::in_turn);
    EXPECT_TRUE(same_bits(call.outputs[0].values(), g.run(program, batch, {.executor = &many})[0]));
  });
  std::cout << banded << " ran in bands.\n";
  EXPECT_TRUE(banded > 0 || seeds_run() < 10);
}

}  // namespace
}  // namespace treadle::test
