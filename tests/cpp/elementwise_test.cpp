// Elementwise, against its definition in f64.
#include "treadle/elementwise.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "rearrange_case.hpp"
#include "support/calls.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

/// What dropout multiplies a dense tensor by.
Values drawn_factors(const Dims& shape, float dropout, std::uint64_t seed) {
  const Tensor factors = Tensor(shape).fill(1);
  Elementwise({.dropout = dropout}).forward(factors.view(), factors.view(), {}, {.seed = seed});
  return factors.values();
}

/// A factor or a residual, which may be absent or broadcast.
struct ElementwiseExtra {
  ElementwiseExtra(Random& random, const Dims& shape, DataType type, double otherwise)
      : values(element_count(shape), otherwise) {
    if (random.one_in(2)) return;
    Dims own = shape;
    const auto missing =
        static_cast<int>(random.one_in(3) ? random.between(0, shape.rank() - 1) : 0);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axis < missing || random.one_in(4)) own[axis] = 1;
    }
    const Index count = element_count(own);
    tensor = random.output(Dims({own.begin() + missing, own.end()}), type);
    tensor.assign(is_float(type) ? random.values(count) : random.bits(count));
    const auto place = [&](int axis, Index i) { return own[axis] == 1 ? 0 : i; };
    values = taken(tensor.values(), sources_of(shape, own, place));
  }

  Tensor tensor;
  Values values;
};

TEST(Elementwise, MatchesTheReference) {
  for_each_seed(100, [](Random& random) {
    const Dims shape =
        random_shape(random, random.pick<Index>({1, 2, 3, 4, 8}), random.one_in(8) ? 20'000 : 2000);
    const ElementwiseSpec spec{random.activation(), random.pick({0.0F, 0.0F, 0.3F})};
    const Elementwise elementwise(spec);
    const Tensor input = random.input(shape, random.type(), 3);
    const Tensor output_gradient = random.input(shape, random.type());
    const ElementwiseExtra factor(random, shape,
                                  random.one_in(4) ? DataType::boolean : random.type(), 1);
    const ElementwiseExtra residual(random, shape, random.type(), 0);
    const ElementwiseExtras extras{factor.tensor.view(), residual.tensor.view(),
                                   std::uint64_t(random.between(0, 99))};
    SCOPED_TRACE(join(spec.activation, ", dropout ", spec.dropout, ", input ", describe(input),
                      ", factor ", describe(factor.tensor)));

    const Values mask = drawn_factors(shape, spec.dropout, extras.seed);
    Values outputs = input.values();
    Values gradients = output_gradient.values();
    for (std::size_t i = 0; i < mask.size(); ++i) {
      gradients[i] *= mask[i] * factor.values[i] * slope(spec.activation, outputs[i]);
      outputs[i] =
          activate(spec.activation, outputs[i]) * factor.values[i] * mask[i] + residual.values[i];
    }
    const Tensor output = random.output(shape, random.type());
    const Tensor input_gradient = random.output(shape, random.type());
    run_on_scratch(
        random, [&](int workers) { return elementwise.scratch_bytes(workers); },
        [&](const Context& context) {
          elementwise.forward(input.view(), output.view(), context, extras);
          elementwise.backward(output_gradient.view(), input.view(), input_gradient.view(), context,
                               extras);
        });
    expect_result("output", output, outputs, DataType::f32, 1);
    expect_result("input_gradient", input_gradient, gradients, DataType::f32, 1);
  });
}

TEST(Elementwise, AFlatPartPassesNoGradientAtAll) {
  for (const Activation& activation : {Activation::relu(), Activation::clamp(-3, 3),
                                       Activation::hardswish(), Activation::hardsigmoid()}) {
    const Tensor gradients = Tensor({3}).assign({NAN, infinity, NAN});
    Elementwise({activation})
        .backward(gradients.view(), Tensor({3}).assign({-4, -4, -3}).view(), gradients.view());
    EXPECT_EQ(gradients.values(), Values(3, 0)) << text(activation);
  }
}

TEST(Elementwise, WritesOverItsResidual) {
  const Tensor sums = Tensor({3}).assign({10, 20, 30});
  Elementwise({Activation::leaky_relu(0.5F)})
      .forward(Tensor({3}).assign({-2, 0, 2}).view(), sums.view(), {}, {.residual = sums.view()});
  EXPECT_EQ(sums.values(), (Values{9, 20, 32}));
}

TEST(Elementwise, DropoutDropsItsShareAndScalesTheRest) {
  constexpr Index count = 20'000;
  for (const float share : {0.1F, 0.75F, 1.0F}) {
    const Values factors = drawn_factors({count}, share, 7);
    const Index dropped = std::ranges::count(factors, 0);
    EXPECT_NEAR(double(dropped) / count, share, 0.012);
    if (share < 1) {
      EXPECT_EQ(std::ranges::count(factors, 1 / (1 - share)), count - dropped);
    }
  }
}

TEST(Elementwise, DropoutIsIndependentBetweenSeedsAndPlaces) {
  constexpr Index count = 10'000;
  const Values first = drawn_factors({2 * count}, 0.5F, 0);
  const auto agreement = [&](const Values& other, Index shift) {
    Index equal = 0;
    for (Index i = 0; i < count; ++i) equal += first[i + shift] == other[i] ? 1 : 0;
    return double(equal) / count;
  };
  for (const Index shift : {1, 8, 16, 4096})
    EXPECT_NEAR(agreement(first, shift), 0.5, 0.02) << shift;
  for (const std::uint64_t seed : {1ULL, 1ULL << 32, 1ULL << 63}) {
    const Values other = drawn_factors({count}, 0.5F, seed);
    for (const Index shift : {0, 1}) EXPECT_NEAR(agreement(other, shift), 0.5, 0.02) << seed;
  }
}

TEST(ThreadsOfElementwise, ForkAndAreTheSameToTheBit) {
  Random random(1);
  const Tensor input = random.input({3, 70, 101}, DataType::f32);
  Tensor output = random.output(input.shape(), DataType::f32);
  const Elementwise elementwise({Activation::gelu(), 0.5F});
  EXPECT_TRUE(expect_same_on_any_threads(random, [&](const Context& context) {
    output.erase();
    elementwise.forward(input.view(), output.view(), context);
    elementwise.backward(output.view(), input.view(), output.view(), context);
    return output.values();
  }));
}

TEST(Elementwise, RefusesBadInput) {
  expect_error([] { Elementwise({.dropout = 1.5F}).spec(); }, {"dropout is 1.5", "0 to 1"});
  expect_error([] { Elementwise({.dropout = NAN}).spec(); }, {"dropout"});
  expect_error([] { Elementwise({Activation::leaky_relu(NAN)}).spec(); }, {"activation", "slope"});
  const Elementwise relu({Activation::relu()});
  const Tensor input({2, 2});
  const Tensor result({2, 2});
  const auto refuse = [&](const Tensor& from, const Tensor& factor, const Tensor& residual,
                          std::string_view words) {
    expect_error(
        [&] { relu.forward(from.view(), result.view(), {}, {factor.view(), residual.view()}); },
        {words});
  };
  refuse(Tensor({2}), {}, {}, "output has shape [2, 2], expected [2]");
  refuse(Tensor({2, 2}, DataType::u8), {}, {}, "input has type u8");
  refuse(input, Tensor({3}), {}, "factor has shape [3]");
  refuse(input, Tensor({2}, DataType::u8), {}, "factor has type u8");
  refuse(input, {}, Tensor({2}, DataType::boolean), "residual has type bool");
  refuse(result.viewed_as({2, 2}, {1, 2}), {}, {}, "output overlaps input");
  refuse(input, {}, result.viewed_as({2}, {1}), "output overlaps residual");
  expect_error([&] { relu.backward(input.view(), {}, result.view()); }, {"input is missing"});
  EXPECT_TRUE(result.untouched());
}

}  // namespace
}  // namespace treadle::test
