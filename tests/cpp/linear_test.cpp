// Linear gives the right values (promises 3 to 6 and 8 of the design).
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "linear_case.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"
#include "treadle/runtime.hpp"

namespace treadle::test {
namespace {

constexpr std::array forms = {Form::plain, Form::packed};

void check_forward(Random& random, Form form) {
  LinearCase layer(random, random.product_shape(work_limit()));
  SCOPED_TRACE(layer.description());
  Tensor output = random.output(layer.output_shape(), layer.spec.output_type);
  const Tensor preactivation =
      random.one_in(3) ? random.output(layer.output_shape(), random.type()) : Tensor();

  const bool in_place = random.one_in(5);
  Tensor first_residual = layer.residual;
  if (in_place) {
    layer.residual = output.assign(random.values(element_count(output.shape())));
    first_residual = Tensor(output.shape()).assign(output.values());
  }
  TestExecutor executor(random.workers(), Schedule::in_turn);
  const GuardedBuffer scratch = nan_buffer(
      Linear(layer.spec).scratch_bytes(layer.rows, executor.concurrency()) + random.between(0, 3),
      random.edge());
  layer.forward(form, output.view(), {.executor = &executor, .scratch = scratch.bytes()},
                preactivation.view());

  layer.residual = first_residual;
  SCOPED_TRACE(in_place ? "in place" : "out of place");
  layer.expect_forward(output, preactivation);
}

TEST(Linear, PackedForwardMatchesTheReference) {
  for_each_seed(150, [](Random& random) { check_forward(random, Form::packed); });
}

TEST(Linear, PlainForwardMatchesTheReference) {
  for_each_seed(150, [](Random& random) { check_forward(random, Form::plain); });
}

// Tiles of eight and twelve rows, of which the last may have fewer to write.
TEST(Linear, FewColumnsTakeAnyNumberOfRows) {
  Random random(1);
  for (Index rows = 7; rows <= 25; ++rows) {
    for (const Index depth : {70, 600}) {
      const LinearCase layer(random, {rows, depth, random.pick<Index>({7, 13, 29})});
      SCOPED_TRACE(layer.description());
      const Tensor output = random.output(layer.output_shape(), layer.spec.output_type);
      layer.forward(Form::packed, output.view());
      layer.expect_forward(output);
    }
  }
}

// Too large for the reference, so it checks rows far apart; the blocks hold 480 x 1024 at the most.
TEST(Linear, ProductsOfManyBlocksMatchTheReference) {
  for_each_seed(is_small() ? 0 : 4, [](Random& random) {
    LinearCase layer(
        random, {random.between(481, 700), random.between(520, 1100), random.between(1025, 1200)});
    SCOPED_TRACE(layer.description());
    const Tensor output = random.output(layer.output_shape(), layer.spec.output_type);
    TestExecutor executor(random.pick({1, 2}));
    const GuardedBuffer scratch =
        nan_buffer(Linear(layer.spec).scratch_bytes(layer.rows, executor.concurrency()));
    layer.forward(random.pick({Form::plain, Form::packed}), output.view(),
                  {.executor = &executor, .scratch = scratch.bytes()});
    EXPECT_TRUE(output.written_exactly());

    const Index step = (layer.rows - 1) / 12;
    layer.rows = 13;
    const auto sampled = [&](const Tensor& tensor) {
      const Dims shape{layer.rows, tensor.shape()[1]};
      const Dims& strides = tensor.view().strides;
      return Tensor(shape, tensor.type())
          .assign(tensor.viewed_as(shape, {step * strides[0], strides[1]}).values());
    };
    layer.input = sampled(layer.input);
    if (layer.residual.given()) layer.residual = sampled(layer.residual);
    layer.expect_forward(sampled(output));
  });
}

TEST(Linear, GradientsMatchTheReference) {
  for_each_seed(150, [](Random& random) {
    using enum BackwardCase::Wanted;
    const LinearCase layer(random, random.product_shape(work_limit() / 2));
    const auto wanted = random.pick<Index>(
        {of_input, of_weight, of_bias, of_residual, all, random.between(1, all)});
    BackwardCase pass(random, layer, wanted, random.one_in(2));
    SCOPED_TRACE(pass.description());
    TestExecutor executor(random.workers(), Schedule::in_turn);
    const GuardedBuffer scratch = nan_buffer(
        Linear(layer.spec).scratch_bytes(layer.rows, executor.concurrency(), Pass::backward),
        random.edge());
    pass.run({.executor = &executor, .scratch = scratch.bytes()});
    pass.expect_gradients();
  });
}

TEST(Linear, EverySizeMayBeZero) {
  Random random(1);
  for (int zeros = 1; zeros < 8; ++zeros) {
    const auto size = [zeros](int bit) { return (zeros & bit) != 0 ? 0 : 19; };
    for (const LinearSpec& spec : usual_specs(size(1), size(2))) {
      const LinearCase layer(random, spec, size(4));
      SCOPED_TRACE(layer.description());
      for (const Form form : forms) {
        const Tensor output(layer.output_shape(), spec.output_type);
        layer.forward(form, output.view());
        layer.expect_forward(output);
      }
      BackwardCase pass(random, layer, BackwardCase::all, spec.math == Math::fast);
      pass.run();
      pass.expect_gradients();
    }
  }
}

// Their products overflow, which UBSan would report.
TEST(Linear, TheStridesOfAnEmptyTensorMayBeAnything) {
  const Tensor input = Tensor({3, 0}).viewed_as({3, 0}, {Index{1} << 62, Index{1} << 62});
  const Tensor weight = input.viewed_as({2, 0}, input.view().strides);
  const Tensor output({3, 2});
  Linear({0, 2}).forward(input.view(), Weights{weight.view()}, output.view());
  EXPECT_TRUE(same_values(output.values(), Values(6, 0)));
}

TEST(Linear, RowsMayHaveNoAxisOrSeveral) {
  Random random(1);
  LinearCase layer(random, {.in_features = 20, .out_features = 9}, 6);
  for (const Form form : forms) {
    LinearCase reshaped = layer;
    Tensor output({6, 9});
    reshaped.input = layer.input.viewed_as({2, 1, 3, 20}, {60, 77, 20, 1});
    reshaped.forward(form, output.viewed_as({2, 1, 3, 9}, {27, -5, 9, 1}).view());
    layer.expect_forward(output);

    const Tensor row({9});
    reshaped.input = layer.input.viewed_as({20}, {1});
    reshaped.forward(form, row.view());
    EXPECT_TRUE(is_close(row.values(), output.viewed_as({9}, {1}).values(), f32_accuracy));
  }
}

TEST(Linear, SmallIntegersAreExact) {
  for_each_seed(36, [](Random& random) {
    LinearCase layer(random, random.product_shape(work_limit() / 2));
    layer.spec.activation = {};
    for (Tensor* tensor : {&layer.input, &layer.weight, &layer.bias, &layer.residual}) {
      if (tensor->given()) tensor->assign(random.integers(element_count(tensor->shape()), 9));
    }
    SCOPED_TRACE(layer.description());
    // A bf16 output shows that the sum was rounded just once.
    const Values expected = rounded(layer.expected_preactivation(), layer.spec.output_type);
    for (const Form form : forms) EXPECT_TRUE(same_values(layer.forward(form), expected));

    BackwardCase pass(random, layer, BackwardCase::of_weight, false);
    const Values slopes = random.integers(element_count(layer.output_shape()), 9);
    const Index out = layer.spec.out_features;
    const Values sums =
        multiply(transpose(pass.output_gradient.assign(slopes).values(), layer.rows, out),
                 layer.input.values(), out, layer.rows, layer.spec.in_features);
    pass.run();
    EXPECT_TRUE(same_values(pass.results(), rounded(sums, pass.weight_gradient.type())));
  });
}

TEST(Linear, NanAndInfinityReachTheirOwnRowAndColumnAlone) {
  for_each_seed(45, [](Random& random) {
    LinearCase layer(random, {random.between(1, 30), random.between(1, 70), random.between(1, 70)});
    if (random.one_in(2)) layer.spec.activation = {};
    for (Tensor* tensor : {&layer.input, &layer.weight}) {
      Values values = tensor->values();
      // At infinity, an activation such as x * sigmoid(x) may fairly give its limit or NaN.
      values[random.between(0, std::ssize(values) - 1)] =
          layer.spec.activation == Activation{} ? random.pick<double>({infinity, -infinity})
                                                : std::nan("");
      tensor->assign(values);
    }
    SCOPED_TRACE(layer.description());
    for (const Form form : forms) {
      const Tensor output(layer.output_shape(), layer.spec.output_type);
      layer.forward(form, output.view());
      layer.expect_forward(output);
    }
  });
}

TEST(Linear, AMillionTermsKeepTheirAccuracy) {
  const Index count = is_small() ? 30'000 : 1'000'000;
  Random random(1);
  const auto make_positive = [&](Tensor& tensor) {
    Values values = random.values(element_count(tensor.shape()));
    for (double& value : values) value = std::abs(value);
    tensor.assign(values);
  };

  LinearCase deep(random, {.in_features = count, .out_features = 1}, 1);
  make_positive(deep.input);
  make_positive(deep.weight);
  const Values expected = deep.expected_preactivation();
  for (const Form form : forms) EXPECT_TRUE(is_close(deep.forward(form), expected, f32_accuracy));

  LinearCase tall(random, {.in_features = 1, .out_features = 2}, count);
  BackwardCase pass(random, tall, 0, false);
  pass.output_gradient = Tensor(tall.output_shape());
  pass.weight_gradient = Tensor({2, 1});
  pass.bias_gradient = Tensor({2});
  make_positive(tall.input);
  make_positive(pass.output_gradient);
  pass.run();
  pass.expect_gradients();
}

TEST(Linear, APackedRowIsTheSameInAnyBatch) {
  for_each_seed(30, [](Random& random) {
    ProductShape shape = random.product_shape(work_limit());
    shape.rows = std::max<Index>(shape.rows, 13);
    const LinearCase layer(random, shape);
    SCOPED_TRACE(layer.description());
    const Linear linear(layer.spec);
    const PackedWeights packed = linear.pack(layer.weight.view(), layer.bias.view());
    const Values inputs = layer.input.values();
    const auto run = [&](Index first, Index count) {
      Tensor input = random.output({count, shape.depth}, layer.input.type());
      input.assign(
          {inputs.begin() + first * shape.depth, inputs.begin() + (first + count) * shape.depth});
      const Tensor output = random.output({count, shape.columns}, layer.spec.output_type);
      linear.forward(input.view(), packed, output.view());
      return output.values();
    };

    const Values whole = run(0, shape.rows);
    for (const Index count :
         {Index{1}, random.between(2, 3), random.between(4, 12), random.between(1, shape.rows)}) {
      const Index first = random.between(0, shape.rows - count);
      const auto start = whole.begin() + first * shape.columns;
      EXPECT_TRUE(same_bits(run(first, count), {start, start + count * shape.columns}))
          << count << " rows from " << first;
    }
  });
}

TEST(Linear, BackwardNeedsNeitherTheForwardOperatorNorTheCache) {
  Random random(1);
  const LinearCase layer(random, {40, 24, Activation::gelu()}, 10);
  BackwardCase pass(random, layer, BackwardCase::all, false);
  pass.preactivation = Tensor(layer.output_shape());
  layer.forward(Form::packed, Tensor(layer.output_shape()).view(), {}, pass.preactivation.view());
  clear_cache();
  ASSERT_EQ(cache_stats().entries, 0U);
  pass.run();
  pass.expect_gradients();
}

}  // namespace
}  // namespace treadle::test
