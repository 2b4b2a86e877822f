// Embedding, against its definition in f64.
#include "treadle/embedding.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "ops/embedding/embedding.hpp"
#include "rearrange_case.hpp"
#include "support/calls.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

Tensor random_indices(Random& random, const Dims& shape, Index rows) {
  Values values(element_count(shape));
  const Index favourite = random.between(0, rows - 1);
  for (double& value : values)
    value = double(random.one_in(3) ? favourite : random.between(0, rows - 1));
  return random.output(shape, random.pick({DataType::s32, DataType::s64})).assign(values);
}

void check_embedding(Random& random, const Dims& lookups, const Dims& table) {
  const Tensor indices = random_indices(random, lookups, table[0]);
  const Values rows = indices.values();
  EmbeddingSpec spec;
  if (random.one_in(2)) spec.padding_index = rows.empty() ? 0 : Index(rows.back());
  const Embedding embedding(spec);
  const Dims shape = Embedding::output_shape(lookups, table);
  const auto bytes = [&](Pass pass) {
    return
        [&, pass](int workers) { return embedding.scratch_bytes(lookups, table, workers, pass); };
  };
  const Tensor weight = random.input(table, random.type());
  const Tensor output = random.output(shape, random.type());
  Tensor output_gradient = random.input(shape, random.type());
  Tensor weight_gradient = random.output(table, random.type());
  const bool accumulates = random.one_in(3);
  SCOPED_TRACE("indices " + describe(indices) + ", weight " + describe(weight) +
               ", output_gradient " + describe(output_gradient));

  Values gradients = output_gradient.values();
  if (!gradients.empty() && random.one_in(4)) {
    gradients[random.between(0, std::ssize(gradients) - 1)] = NAN;
    gradients = output_gradient.assign(gradients).values();
  }
  Values sums(element_count(table));
  if (accumulates) sums = weight_gradient.assign(random.values(element_count(table))).values();
  const Values weights = weight.values();
  Values expected;
  for (const double index : rows) {
    const auto row = Index(index);
    for (Index at = row * table[1]; at < (row + 1) * table[1]; ++at) {
      if (row != spec.padding_index) sums[at] += gradients[expected.size()];
      expected.push_back(weights[at]);
    }
  }

  run_on_scratch(random, bytes(Pass::forward), [&](const Context& context) {
    embedding.forward(indices.view(), weight.view(), output.view(), context);
  });
  EXPECT_TRUE(same_values(output.values(), rounded(expected, output.type())));
  EXPECT_TRUE(output.written_exactly());
  run_on_scratch(random, bytes(Pass::backward), [&](const Context& context) {
    embedding.backward(output_gradient.view(), indices.view(), weight_gradient.view(), context,
                       accumulates);
  });
  expect_result("weight_gradient", weight_gradient, sums, DataType::f32, 1);
}

TEST(Embedding, MatchesTheReference) {
  for_each_seed(60, [](Random& random) {
    const Index features = random.pick<Index>(
        {random.between(0, 9), random.between(10, 200), random.between(1000, 1100)});
    const Index most = larger(2, (is_small() ? 3000 : 30'000) / (features + 1));
    const Index rows = random.between(1, random.pick<Index>({3, most}));
    check_embedding(random, random_shape(random, random.between(1, 3), most), {rows, features});
  });
}

TEST(Embedding, SortsRowsOfThreeDigits) {
  Random random(1);
  check_embedding(random, {300}, {70'000, 1});
}

TEST(Embedding, TakesOneIndexOfNoAxes) {
  const Index index = 1;
  const Tensor output({2});
  Embedding().forward({&index, {}}, Tensor({2, 2}).assign({1, 2, 3, 4}).view(), output.view());
  EXPECT_EQ(output.values(), (Values{3, 4}));
}

TEST(Embedding, ALongSumOfEqualTermsIsAccurate) {
  const Index count = is_small() ? 20'000 : 200'000;
  const Tensor indices = Tensor({1}, DataType::s32).fill(0).viewed_as({count}, {0});
  const Tensor terms = Tensor({1}).fill(0.1).viewed_as({count, 1}, {0, 0});
  const Tensor sum({1, 1});
  Embedding().backward(terms.view(), indices.view(), sum.view());
  expect_result("weight_gradient", sum, {0.1 * double(count)}, DataType::f32, 0);
}

TEST(ThreadsOfEmbedding, ForkAndAreTheSameToTheBit) {
  Random random(1);
  for (const Index rows : {2, 50}) {
    const Tensor indices = random_indices(random, {600}, rows);
    const Tensor weight = random.input({rows, 130}, DataType::f32);
    Tensor output({600, 130});
    Tensor gradient(weight.shape());
    EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
      output.erase();
      Embedding().forward(indices.view(), weight.view(), output.view(), context);
      return output.values();
    }));
    output.assign(random.values(element_count(output.shape())));
    EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
      gradient.erase();
      Embedding().backward(output.view(), indices.view(), gradient.view(), context);
      return gradient.values();
    }));
  }
}

TEST(Embedding, RefusesBadInputBeforeItWrites) {
  const Tensor table({4, 2});
  const Tensor vectors({3, 2});
  const auto refuse = [&](const Tensor& indices, std::initializer_list<std::string_view> words) {
    expect_error([&] { Embedding().forward(indices.view(), table.view(), vectors.view()); }, words);
    expect_error([&] { Embedding().backward(vectors.view(), indices.view(), table.view()); },
                 words);
  };
  refuse(Tensor({3}, DataType::s32).assign({0, 1, 4}), {"indices holds 4", "4 rows"});
  refuse(Tensor({3}, DataType::s64).assign({0, 1, -1}), {"indices holds -1"});
  refuse(Tensor({3}, DataType::s64).assign({0, 1, 0x1p32}), {"indices holds 4294967296"});
  refuse(Tensor({3}), {"indices has type f32", "s32 or s64"});
  refuse(Tensor({2}, DataType::s64), {"output", "expected [2, 2]"});
  refuse({}, {"indices is missing"});
  const Tensor indices = Tensor({3}, DataType::s32).fill(0);
  expect_error([&] { Embedding({4}).backward(vectors.view(), indices.view(), table.view()); },
               {"padding_index is 4", "4 rows"});
  expect_error([&] { Embedding().forward(indices.view(), vectors.view(), vectors.view()); },
               {"output overlaps weight"});
  expect_error([] { Embedding({-1}).spec(); }, {"padding_index is -1"});
  expect_error([] { Embedding::output_shape({3}, {4}); }, {"weight has shape [4]"});
  expect_error([] { Embedding::output_shape({1, 1, 1, 1, 1, 1, 1, 1}, {4, 2}); },
               {"indices", "8 axes"});
  EXPECT_TRUE(table.untouched() && vectors.untouched());
}

TEST(Embedding, ACallChecksTheIndicesOfEachRun) {
  Tensor indices = Tensor({1}, DataType::s64).fill(2);
  const Tensor terms = Tensor({1, 1}).fill(5);
  const Tensor table({2, 1});
  const EmbeddingBackwardCall call({}, terms.view(), indices.view(), table.view(), 1);
  const auto run = [&] {
    run_team({}, call.needs(), [&](Worker& worker) { call.run(worker); });
    call.check();
  };
  expect_error(run, {"indices holds 2"});
  indices.fill(1);
  run();
  EXPECT_EQ(table.values(), (Values{0, 5}));
}

}  // namespace
}  // namespace treadle::test
