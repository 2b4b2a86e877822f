// Attention's forward pass, against its definition in f64.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "attention_case.hpp"
#include "base/fail.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

bool runs_kernel(const AttentionCase& test, const std::string& name) {
  return verbose_output([&] { test.forward(); }).find("kernel=" + name + ' ') != std::string::npos;
}

TEST(Attention, MatchesTheDefinition) {
  for_each_seed(100, [](Random& random) { AttentionCase(random).check(random); });
}

TEST(Attention, TakesAFewQueriesAsDotProducts) {
  Random random(1);
  for (const Index queries : {1, 3}) {
    AttentionCase test(random, {.key_heads = 2, .heads = 4, .queries = queries, .keys = 601});
    test.mask = random.input({601}, DataType::f32);
    EXPECT_TRUE(runs_kernel(test, "dot"));
    test.check(random);
  }
}

TEST(Attention, FastMathReachesTheInstructions) {
  Random random(1);
  AttentionCase test(random, {.queries = 20, .keys = 20});
  EXPECT_TRUE(runs_kernel(test, "fma"));
  test.spec.math = Math::fast;
  EXPECT_EQ(!runs_kernel(test, "fma"), may_round(Math::fast));
}

TEST(Attention, PassesOverWhollyMaskedBlocks) {
  Random random(1);
  constexpr Index length = 640;
  AttentionCase test(random, {.queries = length, .keys = length, .size = 4, .value_size = 4});
  Values window(length * length, -infinity);
  for (Index q = 0; q < length; ++q) {
    for (Index k = std::max<Index>(0, q - 9); k <= q; ++k) window[q * length + k] = 0;
  }
  test.mask = Tensor({length, length}).assign(window);
  test.check(random);
}

// The longer keys are more than a worker keeps.
TEST(Attention, BlocksOfQueriesPassOnTheirRoundedKeys) {
  Random random(1);
  for (const auto& [keys, causal] :
       {std::pair{Index{300}, true}, {is_small() ? 200 : 900, false}}) {
    AttentionCase test(random, {.key_heads = 2,
                                .heads = 4,
                                .queries = causal ? keys : 70,
                                .keys = keys,
                                .size = causal ? 6 : 160,
                                .value_size = causal ? 70 : 160});
    test.spec = {.causal = causal, .math = Math::fast};
    test.check(random);
    EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
      test.output.erase();
      test.forward(context);
      return test.output.values();
    }));
  }
}

TEST(Attention, MasksThatHideEveryKey) {
  Random random(1);
  for (const Index queries : {1, 20}) {
    AttentionCase test(random, {.queries = queries, .keys = 150});
    test.mask = Tensor({150}).fill(-infinity);
    test.run(random, Pass::forward);
    EXPECT_TRUE(same_values(test.output.values(), Values(queries * 16, 0)));
    // The lowest finite mask swallows the scores, so that all keys weigh the same.
    test.mask.fill(std::numeric_limits<float>::lowest());
    test.check(random);
  }
}

TEST(Attention, ReadsNoKeyOrValuePastTheFilledPartOfACache) {
  for_each_seed(12, [](Random& random) {
    const Index filled = random.between(1, 270);
    const AttentionShape sizes{.key_heads = 2,
                               .heads = 4,
                               .queries = random.pick({1, 3, 9}),
                               .keys = filled + random.between(1, 150)};
    AttentionCase test(random, sizes);
    Values mask(sizes.queries * sizes.keys);
    for (Index i = 0; i < std::ssize(mask); ++i) mask[i] = i % sizes.keys < filled ? 0 : -infinity;
    test.mask = random.input({sizes.queries, sizes.keys}, random.type()).assign(mask);
    test.check(random);
    const Values expected = test.output.values();
    for (Tensor cache : {test.key, test.value}) {
      Values values = cache.values();
      for (Index i = 0; i < std::ssize(values); ++i) {
        if (i / sizes.size % sizes.keys >= filled) values[i] = std::nan("");
      }
      cache.assign(values);
    }
    test.run(random, Pass::forward);
    EXPECT_TRUE(same_bits(test.output.values(), expected));
  });
}

TEST(Attention, NanSpoilsOnlyTheQueriesThatMeetIt) {
  Random random(1);
  for (const Index queries : {2, 40}) {
    AttentionCase test(random, {.key_heads = 2, .heads = 2, .queries = queries, .keys = 150});
    for (auto [tensor, place] : {std::pair{test.query, 20}, {test.key, 160 * 16}}) {
      Values values = tensor.values();
      values[place] = std::nan("");
      tensor.assign(values);
    }
    test.check(random);
    EXPECT_FALSE(std::isnan(test.output.values()[0]));
  }
}

TEST(Attention, IsTheSameOnAnyThreads) {
  Random random(1);
  for (const AttentionShape& sizes : {AttentionShape{.queries = 150, .keys = 140},
                                      {.key_heads = 6, .heads = 12, .queries = 30, .keys = 30},
                                      {.heads = 8, .queries = 1, .keys = 300}}) {
    AttentionCase test(random, sizes);
    test.mask = random.input({sizes.queries, sizes.keys}, DataType::f32);
    const auto output = [&](const Context& context) {
      test.output.erase();
      test.forward(context);
      return test.output.values();
    };
    EXPECT_TRUE(expect_same_on_any_threads(random, output));
    if (sizes.queries == 1) continue;
    test.spec = {.scale = 0.25F, .causal = true, .math = Math::fast};
    EXPECT_TRUE(expect_same_on_any_threads(random, output));
  }
}

TEST(Attention, NamesTheBadArgument) {
  Random random(1);
  const AttentionCase good(random, {.key_heads = 2, .heads = 4, .queries = 3, .keys = 5});
  const auto refuses = [&](Tensor AttentionCase::* tensor, const Dims& shape, const char* name) {
    AttentionCase bad = good;
    bad.*tensor = Tensor(shape);
    expect_error([&] { bad.forward(); }, {name, text(shape)});
  };
  refuses(&AttentionCase::query, {4, 3, 16}, "query");
  refuses(&AttentionCase::key, {1, 2, 5, 15}, "key");
  refuses(&AttentionCase::key, {1, 3, 5, 16}, "key");
  refuses(&AttentionCase::value, {1, 2, 6, 16}, "value");
  refuses(&AttentionCase::mask, {2, 3, 5}, "mask");
  refuses(&AttentionCase::output, {1, 4, 3, 8}, "output");
  refuses(&AttentionCase::log_sum_exp, {1, 4, 3, 1}, "log_sum_exp");

  AttentionCase in_place = good;
  in_place.output = good.query;
  expect_error([&] { in_place.forward(); }, {"output", "overlap", "query"});
  EXPECT_TRUE(good.output.untouched());
  expect_error([] { Attention({.dropout = 1.5F}); }, {"dropout", "1.5", "0 to 1"});
  expect_error([] { Attention({.scale = infinity}); }, {"scale", "finite"});
  const Dims shape = good.n.query();
  expect_error([&] { Attention().scratch_bytes(shape, shape, {1, 4, 2, 16}, 1); }, {"value"});
  expect_error([&] { Attention().scratch_bytes(shape, shape, shape, 0); }, {"workers"});
}

}  // namespace
}  // namespace treadle::test
