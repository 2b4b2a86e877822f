// Attention's backward pass, its dropout and its scratch.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "attention_case.hpp"
#include "ops/attention/backward.hpp"
#include "ops/attention/forward.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

TEST(AttentionBackward, MatchesTheDefinition) {
  for_each_seed(
      90, [](Random& random) { AttentionCase(random).train_in_any_way(random).check(random); });
}

TEST(AttentionBackward, PassesOverWhollyMaskedBlocks) {
  Random random(1);
  constexpr Index length = 270;
  AttentionCase test(random, {.queries = length, .keys = length, .size = 4, .value_size = 4});
  Values window(length * length, -infinity);
  for (Index q = 70; q < length; ++q) std::fill_n(window.begin() + q * length + q - 9, 10, 0);
  test.mask = Tensor({length, length}).assign(window);
  test.train(random).check(random);
}

TEST(AttentionBackward, AQueryThatSeesNoKeyHasNoGradient) {
  Random random(1);
  AttentionCase test(random, {.queries = 20, .keys = 30});
  Values hidden(20, -infinity);
  hidden.back() = 0;
  test.mask = Tensor({20, 1}).assign(hidden);
  test.train(random).check(random);
  const Values of_queries = test.query_gradient.values();
  EXPECT_EQ(std::ranges::count(of_queries, 0), 19 * 16);

  // Other libraries give such a query a log-sum-exp of minus infinity.
  const Values expected = test.gradient_values();
  test.log_sum_exp.assign(plus(test.log_sum_exp.values(), hidden));
  test.backward();
  EXPECT_TRUE(same_bits(test.gradient_values(), expected));
}

TEST(AttentionBackward, AFiniteMaskThatSwallowsTheScoresLeavesEqualWeights) {
  Random random(1);
  AttentionCase test(random, {.heads = 2, .queries = 70, .keys = 140, .size = 4, .value_size = 4});
  Values mask(70);
  mask[3] = mask[69] = std::numeric_limits<float>::lowest();
  test.mask = Tensor({70, 1}).assign(mask);
  for (const bool causal : {false, true}) {
    test.spec.causal = causal;
    test.train(random).check(random);
  }
}

TEST(AttentionBackward, ReadsNoPaddingAndKeepsNanInItsHead) {
  Random random(1);
  constexpr Index keys = 120;
  constexpr Index filled = 101;
  AttentionCase test(random, {.key_heads = 2, .heads = 2, .queries = 9, .keys = keys});
  test.spec.math = Math::fast;
  Values mask(keys, -infinity);
  std::fill_n(mask.begin(), filled, 0);
  test.mask = Tensor({keys}).assign(mask);
  test.train(random).check(random);
  const Values expected = test.gradient_values();
  for (Tensor padded : {test.key, test.value}) {
    Values values = padded.values();
    for (Index i = 0; i < std::ssize(values); ++i) {
      if (i / 16 % keys >= filled) values[i] = std::nan("");
    }
    padded.assign(values);
  }
  test.backward();
  EXPECT_TRUE(same_bits(test.gradient_values(), expected));

  const auto second_head = [](const Tensor& tensor) {
    const Values values = tensor.values();
    return Values(values.begin() + std::ssize(values) / 2, values.end());
  };
  const Values of_keys = second_head(test.key_gradient);
  Values spoiled = test.output_gradient.values();
  spoiled[0] = std::nan("");
  test.output_gradient.assign(spoiled);
  test.backward({.threads = 1});
  EXPECT_TRUE(same_bits(second_head(test.key_gradient), of_keys));
  EXPECT_EQ(
      std::ranges::count_if(test.query_gradient.values(), [](double x) { return std::isnan(x); }),
      16);
}

TEST(AttentionBackward, IsTheSameOnAnyThreads) {
  Random random(1);
  for (const AttentionShape& shape :
       {AttentionShape{.heads = 2, .queries = 101, .keys = 131, .size = 6, .value_size = 5},
        {.key_heads = 7, .heads = 7, .queries = 30, .keys = 30}}) {
    for (const bool causal : {false, true}) {
      AttentionCase test(random, shape);
      test.spec = {.causal = causal, .math = causal ? Math::fast : Math::f32, .dropout = 0.1F};
      test.mask = random.input({shape.queries, shape.keys}, DataType::f32);
      test.train(random);
      if (is_small()) test.mask_gradient = {};
      EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
        test.forward(context);
        test.backward(context);
        return test.gradient_values();
      }));
    }
  }
}

TEST(AttentionBackward, OneLongHeadKeepsManyWorkersBusy) {
  const float element = 0;
  const ConstTensorView head{&element, DataType::f32, {1, 1, 2048, 64}, {0, 0, 0, 0}};
  const Tensor gradient = Tensor::sparse(head.shape, DataType::f32, {0, 0, 64, 1});
  const AttentionGradients tensors{
      .output_gradient = head,
      .query = head,
      .key = head,
      .value = head,
      .output = head,
      .log_sum_exp = {&element, DataType::f32, {1, 1, 2048}, {0, 0, 0}},
      .query_gradient = gradient.view(),
      .key_gradient = gradient.view()};
  EXPECT_EQ(AttentionBackwardCall({.causal = true}, tensors, 32).needs().workers, 32);
}

TEST(AttentionBackward, NamesTheBadArgument) {
  Random random(1);
  AttentionCase good(random, {.key_heads = 2, .heads = 4, .queries = 3, .keys = 5});
  good.train(random).forward();
  const auto refuses = [&](Tensor AttentionCase::* tensor, const Tensor& given, const char* name,
                           const char* words) {
    AttentionCase bad = good;
    bad.*tensor = given;
    expect_error([&] { Attention().backward(bad.gradients()); }, {name, words});
    EXPECT_TRUE(good.query_gradient.untouched());
  };
  refuses(&AttentionCase::output_gradient, {}, "output_gradient", "missing");
  refuses(&AttentionCase::output, Tensor({1, 4, 3, 8}), "output", "[1, 4, 3, 16]");
  refuses(&AttentionCase::log_sum_exp, {}, "log_sum_exp", "missing");
  refuses(&AttentionCase::log_sum_exp, Tensor({1, 4, 3}, DataType::bf16), "log_sum_exp", "f32");
  refuses(&AttentionCase::query_gradient, Tensor({4, 3, 16}), "query_gradient", "[4, 3, 16]");
  refuses(&AttentionCase::key_gradient, Tensor({1, 4, 5, 16}), "key_gradient", "[1, 2, 5, 16]");
  refuses(&AttentionCase::value_gradient, good.key_gradient, "value_gradient", "overlap");
  refuses(&AttentionCase::key_gradient, good.key, "key_gradient", "overlap");
  refuses(&AttentionCase::mask_gradient, Tensor({3, 5}), "mask_gradient", "[1, 4, 3, 5]");
}

TEST(AttentionDropout, DependsOnTheSeedAndThePlaceAlone) {
  const Values large = dropout_factors({2, 3, 70, 100}, 0.5F, 7);
  const Values small = dropout_factors({2, 2, 5, 9}, 0.5F, 7);
  std::uint64_t bits = 0;
  for (Index i = 0; i < std::ssize(small); ++i) {
    ASSERT_EQ(small[i], large[((i / 90 * 3 + i / 45 % 2) * 70 + i / 9 % 5) * 100 + i % 9]);
    bits = bits << 1 | (small[i] == 0 ? 0 : 1);
  }
  EXPECT_EQ(bits, 3346917855671633837U) << "Every ISA drops the same weights.";
}

TEST(AttentionDropout, DropsItsShareOfWeightsIndependently) {
  constexpr Index length = 96;
  constexpr Index head = length * length;
  constexpr float share = 0.25F;
  Values factors = dropout_factors({2, 2, length, length}, share, 0);
  const Values of_next_seed = dropout_factors({2, 2, length, length}, share, 1);
  factors.insert(factors.end(), of_next_seed.begin(), of_next_seed.end());
  const auto count = std::ssize(factors);
  EXPECT_EQ(std::ranges::count(factors, 0) + std::ranges::count(factors, 1 / (1 - share)), count);

  // The mean product of the deviations at these distances, in standard errors.
  const auto correlation = [&](std::initializer_list<Index> distances) {
    const double deviation = std::sqrt(share / (1 - share));
    double sum = 0;
    for (Index i = 0; i < count / 2; ++i) {
      double product = 1;
      for (const Index distance : distances) product *= (factors[i + distance] - 1) / deviation;
      sum += product;
    }
    return std::abs(sum) / root(count / 2);
  };
  EXPECT_LT(correlation({0}), 4);
  for (const Index distance : {Index{1}, length, length + 1, head, 2 * head, 4 * head}) {
    EXPECT_LT(correlation({0, distance}), 4) << distance;
  }
  EXPECT_LT(correlation({0, 1, length, length + 1}), 4);
}

TEST(AttentionDropout, APlannedCallReadsItsSeedInEachRun) {
  Random random(1);
  AttentionCase test(random, {.queries = 3, .keys = 20});
  test.spec.dropout = 0.5F;
  test.train(random);
  std::uint64_t seed = 0;
  const auto plan_forward = [&](const void* given) {
    return AttentionCall(test.spec, test.query.view(), test.key.view(), test.value.view(), {},
                         test.output.view(), 1, test.log_sum_exp.view(), given);
  };
  expect_error([&] { plan_forward(nullptr); }, {"seed", "missing"});
  const AttentionCall forward = plan_forward(&seed);
  const AttentionBackwardCall backward(test.spec, test.gradients(), 1, &seed);
  seed = test.seed = 5;
  run_team({}, forward.needs(), [&](Worker& worker) { forward.run(worker); });
  run_team({}, backward.needs(), [&](Worker& worker) { backward.run(worker); });
  const Values planned = test.gradient_values();
  test.forward();
  test.backward();
  EXPECT_TRUE(same_bits(planned, test.gradient_values()));
}

TEST(AttentionScratch, GrowsInProportionToTheLength) {
  for (const Pass pass : {Pass::forward, Pass::backward}) {
    const auto bytes = [&](Index length) {
      const Dims shape{1, 8, length, 64};
      return Attention({.causal = true}).scratch_bytes(shape, shape, shape, 4, pass);
    };
    for (const Index length : {1000, 2500, 5000})
      EXPECT_LE(bytes(length), bytes(500) * length / 500);
    const std::size_t scores_of_one_head = sizeof(float) * 5000 * 5000;
    EXPECT_LT(bytes(5000), scores_of_one_head / 3);
  }
}

TEST(AttentionScratch, ServesAllSmallerShapes) {
  for_each_seed(30, [](Random& random) {
    AttentionCase test(random);
    if (random.one_in(2)) test.train(random);
    AttentionShape most = test.n;
    for (Index* size : {&most.batch, &most.queries, &most.keys, &most.size, &most.value_size}) {
      *size += random.pick({0, 1, 40});
    }
    most.key_heads = most.heads;
    TestExecutor executor(random.workers(), Schedule::in_turn);
    const auto scratch = [&](Pass pass) {
      return nan_buffer(Attention(test.spec).scratch_bytes(most.query(), most.key(), most.value(),
                                                           executor.concurrency(), pass));
    };
    test.forward({.executor = &executor, .scratch = scratch(Pass::forward).bytes()});
    if (!test.output_gradient.given()) return;
    test.backward({.executor = &executor, .scratch = scratch(Pass::backward).bytes()});
  });
}

}  // namespace
}  // namespace treadle::test
