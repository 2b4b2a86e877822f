#include "attention_case.hpp"

#include <gtest/gtest.h>

#include "base/fail.hpp"
#include "base/types.hpp"
#include "support/allocations.hpp"
#include "support/attention_reference.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

AttentionShape attention_shape(Random& random) {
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
    const AttentionShape n{random.one_in(30) ? 0 : random.between(1, 2),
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

Tensor dense_input(Random& random, const Dims& shape) {
  return Tensor(shape).assign(random.values(element_count(shape)));
}

/// With every axis at its full size.
Values broadcast_mask(const Tensor& mask, const Dims& shape) {
  if (!mask.given()) return Values(element_count(shape));
  Dims strides{0, 0, 0, 0};
  const int rank = mask.shape().rank();
  for (int axis = 0; axis < rank; ++axis) {
    if (mask.shape()[axis] > 1) strides[4 - rank + axis] = mask.view().strides[axis];
  }
  return mask.viewed_as(shape, strides).values();
}

}  // namespace

Values dropout_factors(const Dims& scores, float share, std::uint64_t seed) {
  const auto filled = [](const Dims& shape, double value) { return Tensor(shape).fill(value); };
  const Dims queries{scores[0], scores[1], scores[2], 1};
  const Tensor zeros = filled(queries, 0);
  const Tensor ones = filled(queries, 1);
  const Tensor keys = filled({scores[0], scores[1], scores[3], 1}, 1);
  const Tensor log_sum_exp = filled({scores[0], scores[1], scores[2]}, 0);
  const Tensor factors(scores);
  Attention({.dropout = share})
      .backward({.output_gradient = ones.view(),
                 .query = zeros.view(),
                 .key = keys.view(),
                 .value = keys.view(),
                 .output = zeros.view(),
                 .log_sum_exp = log_sum_exp.view(),
                 .seed = seed,
                 .mask_gradient = factors.view()});
  return factors.values();
}

AttentionCase::AttentionCase(Random& random, const AttentionShape& shape)
    : n(shape),
      query(dense_input(random, n.query())),
      key(dense_input(random, n.key())),
      value(dense_input(random, n.value())),
      output(n.output()) {}

AttentionCase::AttentionCase(Random& random)
    : n(attention_shape(random)),
      query(random.input(n.query(), random.type())),
      key(random.input(n.key(), random.type())),
      value(random.input(n.value(), random.type())),
      output(random.output(n.output(), random.type())) {
  if (random.one_in(3)) spec.scale = static_cast<float>(-0.5 / root(n.size));
  spec.causal = random.one_in(3);
  spec.math = random.math();
  if (random.one_in(3)) return;
  Dims shape = n.scores();
  for (int axis = 0; axis < 4; ++axis) {
    if (random.one_in(axis < 3 ? 2 : 8)) shape[axis] = 1;
  }
  mask = random.input(shape, random.type());
  Values values = mask.values();
  const Index rarity = random.pick({2, 10});
  for (double& entry : values) entry = random.one_in(rarity) ? -infinity : entry;
  mask.assign(values);
}

AttentionCase& AttentionCase::train(Random& random) {
  log_sum_exp = Tensor({n.batch, n.heads, n.queries});
  output_gradient = dense_input(random, n.output());
  query_gradient = Tensor(n.query());
  key_gradient = Tensor(n.key());
  value_gradient = Tensor(n.value());
  mask_gradient = Tensor(n.scores());
  return *this;
}

AttentionCase& AttentionCase::train_in_any_way(Random& random) {
  const auto maybe = [&](const Dims& shape, Index rarity_of_none) {
    return random.one_in(rarity_of_none) ? Tensor() : random.output(shape, random.type());
  };
  spec.dropout = random.one_in(30) ? 1 : random.pick({0.0F, 0.0F, 0.1F, 0.5F});
  seed = random.between(0, max_elements);
  log_sum_exp = random.output({n.batch, n.heads, n.queries}, DataType::f32);
  output_gradient = random.input(n.output(), random.type());
  query_gradient = maybe(n.query(), 4);
  key_gradient = maybe(n.key(), 4);
  value_gradient = maybe(n.value(), 4);
  mask_gradient = maybe(n.scores(), 2);
  return *this;
}

void AttentionCase::forward(const Context& context) const {
  Attention(spec).forward(query.view(), key.view(), value.view(), output.view(), context,
                          {mask.view(), seed, log_sum_exp.view()});
}

AttentionGradients AttentionCase::gradients() const {
  return {output_gradient.view(),
          query.view(),
          key.view(),
          value.view(),
          mask.view(),
          output.view(),
          log_sum_exp.view(),
          seed,
          query_gradient.view(),
          key_gradient.view(),
          value_gradient.view(),
          mask_gradient.view()};
}

void AttentionCase::backward(const Context& context) const {
  for (Tensor gradient : {query_gradient, key_gradient, value_gradient, mask_gradient}) {
    if (gradient.given()) gradient.erase();
  }
  Attention(spec).backward(gradients(), context);
}

Values AttentionCase::gradient_values() const {
  Values all;
  for (const Tensor& gradient : {query_gradient, key_gradient, value_gradient, mask_gradient}) {
    const Values values = gradient.given() ? gradient.values() : Values();
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

void AttentionCase::run(Random& random, Pass pass) const {
  const Attention attention(spec);
  TestExecutor executor(random.workers(), Schedule::in_turn);
  const GuardedBuffer scratch = nan_buffer(
      attention.scratch_bytes(n.query(), n.key(), n.value(), executor.concurrency(), pass),
      random.edge());
  const Context context{.executor = &executor, .scratch = scratch.bytes()};
  const auto call = [&] {
    if (pass == Pass::backward) return attention.backward(gradients(), context);
    attention.forward(query.view(), key.view(), value.view(), output.view(), context,
                      {mask.view(), seed, log_sum_exp.view()});
  };
  EXPECT_EQ(allocations_in(call), 0U);
}

void AttentionCase::check(Random& random) const {
  SCOPED_TRACE(join("query ", describe(query), ", key ", describe(key), ", value ", describe(value),
                    ", mask ", describe(mask), spec.causal ? ", causal, " : ", ", spec.math,
                    ", dropout ", spec.dropout));
  // Attention takes its factors as they are, unless instructions round them.
  const bool rounds = traits_of(spec.math).instructions == DataType::bf16 && may_round(Math::fast);
  const DataType rounding = rounds ? DataType::bf16 : DataType::f32;
  // In training they always do, whereas a few queries alone may take dot products in f32.
  const auto as_factor = [&](const Tensor& tensor) {
    if (!rounds || !log_sum_exp.given()) return tensor;
    return Tensor(tensor.shape(), rounding).assign(tensor.values());
  };
  const AttentionReference reference(
      as_factor(query), as_factor(key), as_factor(value), spec.scale.value_or(1 / root(n.size)),
      spec.causal, broadcast_mask(mask, n.scores()),
      spec.dropout > 0 ? dropout_factors(n.scores(), spec.dropout, seed) : Values());

  run(random, Pass::forward);
  // The rounding of a value does not shrink when the values cancel.
  expect_result("output", output, reference.output(), rounding, rounds ? 1 : 0.1);
  expect_result("log_sum_exp", log_sum_exp, reference.log_sum_exp(), rounding, 1);
  if (!output_gradient.given()) return;

  run(random, Pass::backward);
  const auto expected =
      reference.gradients(as_factor(output_gradient).values(),
                          output.type() == DataType::f32 ? Values() : output.values());
  // A score's gradient is a difference of two sums over the value's size, which may cancel.
  const double of_scores = root(n.value_size);
  const double of_factors = of_scores * root(n.queries / larger(n.keys, 1)) / root(n.size);
  expect_result("query_gradient", query_gradient, expected.query, rounding, of_factors);
  expect_result("key_gradient", key_gradient, expected.key, rounding, of_factors);
  expect_result("value_gradient", value_gradient, expected.value, rounding, rounds ? 1 : 0.1);
  expect_result("mask_gradient", mask_gradient, expected.mask, rounding, of_scores);
}

}  // namespace treadle::test
