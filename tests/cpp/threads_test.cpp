// Threads change nothing but the time (promises 1 and 4 of the design).
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "linear_case.hpp"
#include "matmul_case.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace treadle::test {
namespace {

/// The first of some random shapes that is worth sharing out.
ProductShape large_shape(Random& random) {
  while (true) {
    const ProductShape shape = random.product_shape(work_limit());
    if (shape.rows * shape.depth * shape.columns >= work_limit() / 16) return shape;
  }
}

LinearCase large_layer(Random& random) {
  return {random, {.in_features = 128, .out_features = 256}, 40};
}

TEST(Threads, LinearForwardIsTheSameToTheBit) {
  int forks = 0;
  for_each_seed(24, [&](Random& random) {
    const LinearCase layer(random, large_shape(random));
    SCOPED_TRACE(layer.description());
    const Form form = random.pick({Form::plain, Form::packed});
    forks += expect_same_on_any_threads(
        random, [&](const Context& context) { return layer.forward(form, context); });
  });
  EXPECT_GT(forks, 0);
}

TEST(Threads, LinearBackwardIsTheSameToTheBit) {
  int forks = 0;
  for_each_seed(15, [&](Random& random) {
    const LinearCase layer(random, large_shape(random));
    BackwardCase pass(random, layer, BackwardCase::all, random.one_in(2));
    SCOPED_TRACE(pass.description());
    forks += expect_same_on_any_threads(random, [&](const Context& context) {
      pass.run(context);
      return pass.results();
    });
  });
  EXPECT_GT(forks, 0);
}

TEST(Threads, MatmulIsTheSameToTheBit) {
  int forks = 0;
  for_each_seed(36, [&](Random& random) {
    MatmulCase product = MatmulCase::draw(random, 2 * work_limit());
    SCOPED_TRACE(product.description());
    forks += expect_same_on_any_threads(
        random, [&](const Context& context) { return product.run(context); });
  });
  EXPECT_GT(forks, 0);
}

TEST(Threads, ACallForksOnceWithinItsLimitAndSmallWorkNever) {
  Random random(1);
  const LinearCase layer = large_layer(random);
  BackwardCase pass(random, layer, BackwardCase::all, false);
  TestExecutor executor(8);
  const Context context{.executor = &executor, .threads = 3};
  EXPECT_EQ(worker_count(context), 3);
  layer.forward(Form::plain, context);
  EXPECT_EQ(executor.runs(), 1);
  pass.run(context);
  EXPECT_EQ(executor.runs(), 2);
  EXPECT_LE(executor.most_workers(), 3);

  LinearCase(random, {.in_features = 8, .out_features = 8}, 2).forward(Form::plain, context);
  EXPECT_EQ(executor.runs(), 2);
}

TEST(Threads, EightShareOneOperatorWithDifferentWeights) {
  Random random(1);
  std::vector<LinearCase> layers;
  std::vector<Values> expected;
  for (int thread = 0; thread < 8; ++thread) {
    layers.emplace_back(random, LinearSpec{96, 160, Activation::gelu()}, 1 + 9 * thread);
    expected.push_back(layers.back().forward(Form::packed));
  }
  const Linear linear(layers.front().spec);
  const Matmul matmul;
  on_threads(8, [&](int thread) {
    const LinearCase& layer = layers[thread];
    const PackedWeights packed = linear.pack(layer.weight.view(), layer.bias.view());
    const MatmulCase product{
        {}, layer.input, layer.weight.viewed_as({96, 160}, {1, 96}), Tensor(layer.output_shape())};
    for (int round = is_small() ? 1 : 4; round > 0; --round) {
      const Tensor output(layer.output_shape());
      linear.forward(layer.input.view(), packed, output.view());
      EXPECT_TRUE(same_bits(output.values(), expected[thread]));
      matmul.forward(product.left.view(), product.right.view(), product.output.view());
    }
    product.expect_output();
  });
}

void flush_denormals(bool on) {
#ifdef __x86_64__
  constexpr unsigned bits = 0x8040;  // FTZ and DAZ.
  _mm_setcsr(on ? _mm_getcsr() | bits : _mm_getcsr() & ~bits);
#else
  constexpr std::uint64_t bit = 1U << 24;  // FZ.
  std::uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(on ? control | bit : control & ~bit));
#endif
}

bool flushes_denormals() {
  const volatile float tiny = 0x1p-100F;
  const volatile float product = tiny * 0x1p-40F;
  return product == 0;
}

TEST(Threads, WorkersAdoptTheCallersDenormalModeAndRestoreTheirOwn) {
  Random random(1);
  LinearCase layer = large_layer(random);
  layer.input.fill(0x1p-70);
  layer.weight.fill(0x1p-70);
  layer.bias = {};
  for (const bool flush : {false, true}) {
    TestExecutor executor(3);
    executor.before_task = [&] { flush_denormals(!flush); };
    executor.after_task = [&] { EXPECT_EQ(flushes_denormals(), !flush); };
    const Tensor output(layer.output_shape());
    flush_denormals(flush);
    layer.forward(Form::plain, output.view(), {.executor = &executor});
    EXPECT_EQ(flushes_denormals(), flush);
    flush_denormals(false);

    EXPECT_EQ(executor.runs(), 1);
    const double sum = flush ? 0 : 128 * 0x1p-140;
    EXPECT_TRUE(same_values(output.values(), Values(element_count(output.shape()), sum)));
  }
}

TEST(Fork, AChildComputesAfterItsParentUsedThreads) {
  Random random(1);
  const LinearCase layer = large_layer(random);
  const Values expected = layer.forward(Form::packed);
  const std::function<bool(int)> descendants_agree = [&](int generations) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);  // A hang becomes a failure.
      const bool agrees = same_bits(layer.forward(Form::packed), expected);
      _exit(agrees && (generations == 1 || descendants_agree(generations - 1)) ? 0 : 1);
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
  };
  // The grandchild inherits Treadle's own pool, as the child inherits OpenMP's, without its
  // threads.
  EXPECT_TRUE(descendants_agree(2));
  EXPECT_TRUE(same_bits(layer.forward(Form::packed), expected));
}

}  // namespace
}  // namespace treadle::test
