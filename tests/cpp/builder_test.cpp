// Symbolic sizes, their guards, and what the builder folds.
#include <gtest/gtest.h>

#include "graph/expressions.hpp"
#include "graph/program.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

using graph::Arithmetic;
using graph::Builder;
using graph::Expr;
using graph::Int;

TEST(Builder, ASimplifiedFormulaKeepsItsValue) {
  for_each_seed(200, [](Random& random) {
    const std::vector symbols{random.between(-9, 9), random.between(0, 9), random.between(1, 9)};
    graph::Sizes sizes;
    std::vector<std::pair<graph::Size, Index>> made;
    for (int i = 0; i < 3; ++i) {
      const Index number = random.between(-4, 8);
      made.insert(made.end(), {{sizes.symbol(i), symbols[i]}, {sizes.constant(number), number}});
    }
    for (int i = 0; i < 14; ++i) {
      const auto [left, a] = made[random.between(0, std::ssize(made) - 1)];
      const auto [right, b] = made[random.between(0, std::ssize(made) - 1)];
      const auto arithmetic = static_cast<Arithmetic>(random.pick({0, 0, 1, 1, 2, 2, 3, 4, 5}));
      if (b == 0 || std::abs(a * b) > 10'000) continue;
      made.emplace_back(sizes.apply(arithmetic, left, right), graph::compute(arithmetic, a, b));
    }
    const graph::Sizes::Values values = sizes.evaluate(symbols);
    for (const auto& [size, value] : made) EXPECT_EQ(values[size], value);
  });
}

TEST(Builder, ShapesStayFormulasAndComparisonsLeaveGuards) {
  Builder builder({}, std::array<Index, 2>{2, 7}, {});
  const Int batch = builder.size(builder.sizes().symbol(0));
  const Int length = builder.size(builder.sizes().symbol(1));
  const Expr x = builder.input({DataType::f32, {batch, length, 384}});
  EXPECT_EQ((product(x.shape()) / (length * 32 * batch)).known(), 12);

  const Expr shape = builder.integers(DataType::s64, {3}, x.shape());
  EXPECT_EQ(uniform_value(pick(shape, 0, 2) / 12), 32);
  EXPECT_TRUE((pick(shape, 0, 1) * 2).formulas()->at(0).is_same(length + length));
  EXPECT_TRUE(length < 10);

  const Builder::Result result = builder.finish({x});
  EXPECT_TRUE(result.guards.pass(result.graph.sizes, std::array<Index, 2>{50, 9}));
  EXPECT_FALSE(result.guards.pass(result.graph.sizes, std::array<Index, 2>{2, 10}));
}

TEST(Builder, ConstantsFoldAndTheirViewsCopyNothing) {
  Builder builder({}, {}, {});
  const Expr counted = reshape(iota(builder, 6, DataType::s32), {2, 3});
  EXPECT_EQ(transpose(counted).constant()->storage, counted.constant()->storage);
  EXPECT_EQ(graph::values_of<Index>(flatten(flip(transpose(counted), 0)) * 2),
            (std::vector<Index>{4, 10, 2, 8, 0, 6}));
  expect_error([&] { take(counted, iota(builder, 4), 1); }, {"index 3", "-3 to 2"});
  expect_error([&] { builder.add(NormSpec{}, {counted}); }, {"norm on s32"});
  EXPECT_TRUE(builder.finish({counted}).graph.nodes.empty());
}

}  // namespace
}  // namespace treadle::test
