// Attention, against its definition in f64.
#include "ops/attention/attention.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/calls.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

struct AttentionSizes {
  Index batch = 1;
  Index key_heads = 1;
  Index heads = 1;
  Index queries = 0;
  Index keys = 0;
  Index size = 16;
  Index value_size = 16;
};

AttentionSizes attention_sizes(Random& random) {
  const auto length = [&] {
    return random.one_in(30) ? 0
                             : random.pick({random.between(1, 5), random.between(1, 70),
                                            random.between(60, 300)});
  };
  const auto width = [&] {
    return random.one_in(2) ? 16 * random.between(1, 5) : random.between(0, 70);
  };
  while (true) {
    const Index key_heads = random.between(1, 2);
    const AttentionSizes n{random.one_in(30) ? 0 : random.between(1, 2),
                           key_heads,
                           key_heads * random.between(1, 3),
                           length(),
                           random.one_in(8) ? random.between(500, 700) : length(),
                           width(),
                           width()};
    const Index work = n.batch * n.heads * (n.queries + 8) * n.keys * (n.size + n.value_size + 60);
    if (work <= work_limit() / 3) return n;
  }
}

struct AttentionCase {
  /// Dense, in f32.
  AttentionCase(Random& random, const AttentionSizes& sizes) : n(sizes) {
    make_tensors([&](const Dims& shape) {
      return Tensor(shape).assign(random.values(element_count(shape)));
    });
    output = Tensor({n.batch, n.heads, n.queries, n.value_size});
  }

  explicit AttentionCase(Random& random) : n(attention_sizes(random)) {
    make_tensors([&](const Dims& shape) { return random.input(shape, random.type()); });
    output = random.output({n.batch, n.heads, n.queries, n.value_size}, random.type());
    spec.scale *= random.pick({1.0F, 1.0F, -0.5F});
    spec.causal = random.one_in(3);
    spec.math = random.math();
    if (random.one_in(3)) return;
    Dims shape{n.batch, n.heads, n.queries, n.keys};
    for (int axis = 0; axis < 4; ++axis) {
      if (random.one_in(axis < 3 ? 2 : 8)) shape[axis] = 1;
    }
    mask = random.input(shape, random.type());
    Values values = mask.values();
    const Index rarity = random.pick({2, 10});
    for (double& entry : values) entry = random.one_in(rarity) ? -infinity : entry;
    mask.assign(values);
  }

  template <class Make>
  void make_tensors(const Make& make) {
    spec.scale = static_cast<float>(1 / root(n.size));
    query = make({n.batch, n.heads, n.queries, n.size});
    key = make({n.batch, n.key_heads, n.keys, n.size});
    value = make({n.batch, n.key_heads, n.keys, n.value_size});
  }

  AttentionCall operator()(int workers) const {
    return {spec, query.view(), key.view(), value.view(), mask.view(), output.view(), workers};
  }

  /// With every axis at its full size.
  Values broadcast_mask() const {
    const Dims shape{n.batch, n.heads, n.queries, n.keys};
    if (!mask.given()) return Values(element_count(shape));
    Dims strides{0, 0, 0, 0};
    const int rank = mask.shape().rank();
    for (int axis = 0; axis < rank; ++axis) {
      if (mask.shape()[axis] > 1) strides[4 - rank + axis] = mask.view().strides[axis];
    }
    return mask.viewed_as(shape, strides).values();
  }

  void softmax(double* scores, const double* addends, Index position) const {
    const Index visible = spec.causal ? std::min(position + 1, n.keys) : n.keys;
    double maximum = std::numeric_limits<double>::lowest();
    for (Index k = 0; k < visible; ++k) {
      scores[k] = scores[k] * spec.scale + addends[k];
      if (scores[k] > maximum) maximum = scores[k];
    }
    double total = 0;
    for (Index k = 0; k < visible; ++k) total += scores[k] = std::exp(scores[k] - maximum);
    for (Index k = 0; k < n.keys; ++k)
      scores[k] = k < visible && total != 0 ? scores[k] / total : 0;
  }

  Values reference() const {
    const auto slice = [](const Values& all, Index number, Index size) {
      return Values(all.begin() + number * size, all.begin() + (number + 1) * size);
    };
    const Values queries = query.values();
    const Values keys = key.values();
    const Values values = value.values();
    const Values addends = broadcast_mask();
    Values result;
    for (Index head = 0; head < n.batch * n.heads; ++head) {
      const Index key_head = head / (n.heads / n.key_heads);
      Values scores = multiply(slice(queries, head, n.queries * n.size),
                               transpose(slice(keys, key_head, n.keys * n.size), n.keys, n.size),
                               n.queries, n.size, n.keys);
      for (Index q = 0; q < n.queries; ++q) {
        softmax(scores.data() + q * n.keys, addends.data() + (head * n.queries + q) * n.keys, q);
      }
      const Values rows = multiply(scores, slice(values, key_head, n.keys * n.value_size),
                                   n.queries, n.keys, n.value_size);
      result.insert(result.end(), rows.begin(), rows.end());
    }
    return result;
  }

  void check(Random& random) const {
    SCOPED_TRACE(join("query ", describe(query), ", key ", describe(key), ", value ",
                      describe(value), ", mask ", describe(mask), spec.causal ? ", causal, " : ", ",
                      spec.math));
    run_planned(random, *this);
    // Attention takes its factors as they are, unless instructions round them.
    const DataType rounding = spec.math == Math::f16 ? DataType::f32 : rounding_in(spec.math);
    // The rounding of a value does not shrink when the values cancel.
    expect_result("output", output, reference(), rounding, rounding == DataType::f32 ? 0.1 : 1);
  }

  AttentionSizes n;
  AttentionSpec spec;
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;
  Tensor output;
};

TEST(Attention, MatchesTheDefinition) {
  for_each_seed(100, [](Random& random) { AttentionCase(random).check(random); });
}

TEST(Attention, TakesAFewQueriesAsDotProducts) {
  Random random(1);
  for (const Index queries : {1, 3}) {
    AttentionCase test(random, {.key_heads = 2, .heads = 4, .queries = queries, .keys = 601});
    test.mask = random.input({601}, DataType::f32);
    EXPECT_STREQ(test(1).kernel(), "dot");
    test.check(random);
  }
}

TEST(Attention, FastMathReachesTheInstructions) {
  Random random(1);
  AttentionCase test(random, {.queries = 20, .keys = 20});
  EXPECT_STREQ(test(1).kernel(), "fma");
  test.spec.math = Math::fast;
  EXPECT_EQ(std::string_view(test(1).kernel()) != "fma", may_round(Math::fast));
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

TEST(Attention, MasksThatHideEveryKey) {
  Random random(1);
  for (const Index queries : {1, 20}) {
    AttentionCase test(random, {.queries = queries, .keys = 150});
    test.mask = Tensor({150}).fill(-infinity);
    run_planned(random, test);
    EXPECT_TRUE(same_values(test.output.values(), Values(queries * 16, 0)));
    // The lowest finite mask swallows the scores, so that all keys weigh the same.
    test.mask.fill(std::numeric_limits<float>::lowest());
    test.check(random);
  }
}

TEST(Attention, ReadsNoKeyOrValuePastTheFilledPartOfACache) {
  for_each_seed(12, [](Random& random) {
    const Index filled = random.between(1, 270);
    const AttentionSizes sizes{.key_heads = 2,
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
    run_planned(random, test);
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
  for (const AttentionSizes& sizes : {AttentionSizes{.queries = 150, .keys = 140},
                                      {.key_heads = 6, .heads = 12, .queries = 30, .keys = 30},
                                      {.heads = 8, .queries = 1, .keys = 300}}) {
    AttentionCase test(random, sizes);
    test.mask = random.input({sizes.queries, sizes.keys}, DataType::f32);
    expect_same_on_any_team(random, test.output, test);
    if (sizes.queries == 1) continue;
    test.spec = {.scale = 0.25F, .causal = true, .math = Math::fast};
    expect_same_on_any_team(random, test.output, test);
  }
}

TEST(Attention, NamesTheBadArgument) {
  Random random(1);
  const AttentionCase good(random, {.key_heads = 2, .heads = 4, .queries = 3, .keys = 5});
  const auto refuses = [&](Tensor AttentionCase::* tensor, const Dims& shape, const char* name) {
    AttentionCase bad = good;
    bad.*tensor = Tensor(shape);
    expect_error([&] { bad(1); }, {name, text(shape)});
  };
  refuses(&AttentionCase::query, {4, 3, 16}, "query");
  refuses(&AttentionCase::key, {1, 2, 5, 15}, "key");
  refuses(&AttentionCase::key, {1, 3, 5, 16}, "key");
  refuses(&AttentionCase::value, {1, 2, 6, 16}, "value");
  refuses(&AttentionCase::mask, {2, 3, 5}, "mask");
  refuses(&AttentionCase::output, {1, 4, 3, 8}, "output");
}

}  // namespace
}  // namespace treadle::test
