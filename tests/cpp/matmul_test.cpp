// Matmul gives the right values, on random inputs and on those that have broken other libraries.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "matmul_case.hpp"
#include "runtime/cpu.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

TEST(Matmul, MatchesTheReference) {
  for_each_seed(150, [](Random& random) {
    MatmulCase product = MatmulCase::draw(random, work_limit());
    const Dims& left = product.left.shape();
    const Dims& right = product.right.shape();
    EXPECT_TRUE(Matmul::output_shape(left, right) == product.output.shape());
    TestExecutor executor(random.workers(), Schedule::in_turn);
    const GuardedBuffer scratch = nan_buffer(
        Matmul(product.spec).scratch_bytes(left, right, executor.concurrency()), random.edge());
    product.run({.executor = &executor, .scratch = scratch.bytes()});
    product.expect_output();
  });
}

TEST(Matmul, SmallIntegersAreExact) {
  for_each_seed(30, [](Random& random) {
    MatmulCase product = MatmulCase::draw(random, work_limit() / 2);
    for (Tensor* tensor : {&product.left, &product.right}) {
      tensor->assign(random.integers(element_count(tensor->shape()), 9));
    }
    EXPECT_TRUE(same_values(product.run(), rounded(product.expected(), product.output.type())))
        << product.description();
  });
}

TEST(Matmul, NanAndInfinityReachTheirOwnRowAndColumnAlone) {
  for_each_seed(45, [](Random& random) {
    MatmulCase product = MatmulCase::draw(random, 1'000'000);
    for (Tensor* tensor : {&product.left, &product.right}) {
      Values values = tensor->values();
      if (values.empty()) return;
      values[random.between(0, std::ssize(values) - 1)] =
          random.pick<double>({infinity, -infinity, std::nan("")});
      tensor->assign(values);
    }
    product.run();
    product.expect_output();
  });
}

TEST(Matmul, AnOddDepthDoesNotReadTheNextRow) {
  constexpr Index depth = 33;
  Values values(16 * 32 * depth, std::nan(""));
  for (Index matrix = 0; matrix < 16; ++matrix) {
    std::fill_n(values.begin() + matrix * 32 * depth, depth, 1);
  }
  MatmulCase product{{Math::bf16, DataType::bf16},
                     Tensor({16, 32, depth}, DataType::bf16).assign(values),
                     Tensor({16, depth, 64}, DataType::bf16).fill(1),
                     Tensor({16, 32, 64}, DataType::bf16)};
  EXPECT_EQ(product.run().front(), depth);
  product.expect_output();
}

// A deep right factor is read in whole vectors, which run on into its next rows.
TEST(Matmul, APartialVectorTakesNothingFromPastItsRow) {
  Random random(1);
  constexpr Index depth = 90;
  for (Index columns = 2; columns <= 34; ++columns) {
    const Dims strides{columns + random.between(0, 1), 1};
    MatmulCase product{
        {},
        Tensor({3, depth}).assign(random.values(3 * depth)),
        Tensor({depth, columns}, DataType::f32, strides).assign(random.values(depth * columns)),
        Tensor({3, columns})};
    product.run();
    product.expect_output();
  }
}

TEST(Matmul, ManyRowsByFewColumnsTakeNarrowTiles) {
  Random random(1);
  // They end in each part of a group, and the last takes several blocks.
  for (const Index depth : {64, 301, 302, 2103}) {
    for (const Index columns : {1, 3, 4}) {
      MatmulCase product{
          {},
          Tensor({21, depth}).assign(random.values(21 * depth)),
          Tensor({depth, columns}, DataType::f32, {5, 1}).assign(random.values(depth * columns)),
          Tensor({21, columns})};
      const std::string trace = verbose_output([&] { product.run(); });
      EXPECT_EQ(trace.find("kernel=fma_narrow") != std::string::npos, active_kernels().lanes > 4);
      product.expect_output();
    }
  }
}

TEST(Matmul, ABatchBroadcastsOnTwoThreads) {
  Random random(1);
  MatmulCase product{{},
                     Tensor({2, 1, 40, 20}).assign(random.values(1600)),
                     Tensor({1, 1, 20, 40}).assign(random.values(800)),
                     Tensor({2, 1, 40, 40})};
  TestExecutor executor(2);
  product.run({.executor = &executor});
  product.expect_output();
}

TEST(Matmul, ALongBf16SumDoesNotStall) {
  const Index side = is_small() ? 20 : 1024;
  MatmulCase product{{Math::bf16, DataType::bf16},
                     Tensor({side, 1024}, DataType::bf16).fill(1),
                     Tensor({1024, side}, DataType::bf16).fill(1),
                     Tensor({side, side}, DataType::bf16)};
  EXPECT_TRUE(same_values(product.run(), Values(side * side, 1024)));
}

TEST(Matmul, AMillionTermsKeepTheirAccuracy) {
  const Index depth = is_small() ? 30'000 : 1'000'000;
  Values values = Random(1).values(depth);
  for (double& value : values) value = std::abs(value);
  const Tensor terms = Tensor({depth}).assign(values);
  // Ten rows are too many for dot products.
  for (const Index rows : {1, 10}) {
    MatmulCase product{{},
                       terms.viewed_as({rows, depth}, {0, 1}),
                       terms.viewed_as({depth, 1}, {1, 1}),
                       Tensor({rows, 1})};
    const double sum = multiply(terms.values(), terms.values(), 1, depth, 1).front();
    EXPECT_TRUE(is_close(product.run(), Values(rows, sum), f32_accuracy));
  }
}

}  // namespace
}  // namespace treadle::test
