// Both passes of the four norms.
#include "treadle/norm.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <utility>

#include "norm_case.hpp"
#include "ops/norm/channel_norm.hpp"
#include "ops/norm/row_norm.hpp"
#include "support/calls.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

constexpr NormKind norm_kinds[] = {NormKind::layer, NormKind::rms, NormKind::group,
                                   NormKind::batch};

NormSpec spec_of(NormKind kind, const Activation& activation = {}) {
  return {.kind = kind, .groups = kind == NormKind::group ? 2 : 1, .activation = activation};
}

/// Of [batch, channels, pixels]: channels first, and last.
std::array<Dims, 2> image_strides(const Dims& shape) {
  return {dense_strides(shape), Dims{shape[1] * shape[2], 1, shape[1]}};
}

/// All that both passes write, but for the running statistics.
Values run_both_passes(const NormCase& c, const Context& context = {}) {
  const Norm norm(c.spec);
  norm.forward(c.input.view(), {c.weight.view(), c.bias.view()}, c.output.view(), context,
               c.extras());
  norm.backward(c.gradients(), context);
  Values all;
  for (const Tensor& tensor : {c.output, c.mean, c.inverse_deviation, c.input_gradient,
                               c.weight_gradient, c.bias_gradient, c.residual_gradient}) {
    const Values values = tensor.values();
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

void check_drawn_norms(NormKind kind, int seeds) {
  for_each_seed(seeds, [&](Random& random) {
    const NormCase c = NormCase::drawn(random, kind);
    c.check_forward(random);
    c.check_backward(random);
  });
}

TEST(Norm, LayerNormMatchesTheDefinition) { check_drawn_norms(NormKind::layer, 30); }
TEST(Norm, RmsNormMatchesTheDefinition) { check_drawn_norms(NormKind::rms, 10); }
TEST(Norm, GroupNormMatchesTheDefinition) { check_drawn_norms(NormKind::group, 30); }
TEST(Norm, BatchNormMatchesTheDefinition) { check_drawn_norms(NormKind::batch, 50); }

TEST(Norm, TakesMoreChannelsThanOneStrip) {
  Random random(1);
  const Dims shape{2, 1030, is_small() ? 5 : 40};
  for (const NormKind kind : {NormKind::group, NormKind::batch}) {
    NormCase c(spec_of(kind, Activation::relu()),
               values_around(1, random, shape, image_strides(shape)[1]));
    c.add_gradients(random);
    c.check_forward(random);
    c.check_backward(random);
  }
}

TEST(Norm, TakesEmptyTensors) {
  Random random(1);
  for (const NormKind kind : norm_kinds) {
    for (const Dims& shape : {Dims{0, 4, 3}, Dims{2, 0, 3}, Dims{2, 4, 0}}) {
      NormCase c(spec_of(kind, Activation::relu()), Tensor(shape));
      c.add_gradients(random);
      c.check_forward(random);
      c.check_backward(random);
    }
  }
}

TEST(Norm, SurvivesALargeMean) {
  Random random(1);
  NormCase({}, Tensor({4}).assign({40000, 40001, 40002, 40003})).check_forward(random);
  NormCase({}, Tensor({100}).fill(0x1p70)).check_forward(random);
  NormCase({}, values_around(1e6, random, {2, 777}, {777, 1})).check_forward(random);
  const Dims shape{1, 6, 7000};
  for (const NormKind kind : {NormKind::group, NormKind::batch}) {
    for (const Dims& strides : image_strides(shape)) {
      NormCase(spec_of(kind), values_around(1e6, random, shape, strides)).check_forward(random);
    }
  }
}

TEST(Norm, SurvivesOutliersAtTheStart) {
  Random random(1);
  const Dims shape{1, 2, 20000};
  for (const Index outliers : {1, 64, 512}) {
    Values values(element_count(shape), 0.1);
    std::fill_n(values.begin(), outliers, 1234.5);
    for (const Dims& strides : image_strides(shape)) {
      NormCase c(spec_of(NormKind::batch), Tensor(shape, DataType::f32, strides).assign(values));
      c.spec.epsilon = 1;
      c.check_forward(random);
    }
  }
}

TEST(Norm, NanAndInfinityStayInTheirWindows) {
  Random random(1);
  const Dims shape{3, 10, 13};
  for (const NormKind kind : norm_kinds) {
    for (const Dims& strides : image_strides(shape)) {
      for (const double poison : {std::nan(""), double{infinity}}) {
        Values values = random.values(element_count(shape));
        values[2 * 13 + 12] = poison;
        NormCase c(spec_of(kind), Tensor(shape, DataType::f32, strides).assign(values));
        c.add_gradients(random);
        // The window's own mean may be NaN or infinite.
        const Tensor mean = std::exchange(c.mean, {});
        c.check_forward(random);
        c.mean = mean;
        run_both_passes(c);
        c.check_backward(random);
      }
    }
  }
}

TEST(Norm, RunningStatisticsKeepANanInItsElement) {
  Random random(1);
  const Dims shape{2, 3, 9};
  Values values = random.values(element_count(shape));
  values[4] = std::nan("");
  NormCase c({.kind = NormKind::batch, .uses_running_statistics = true},
             Tensor(shape).assign(values));
  c.running_mean = Tensor({3}).fill(0.5);
  c.running_variance = Tensor({3}).fill(2);
  c.add_gradients(random);
  c.check_forward(random);
  c.check_backward(random);
}

TEST(Norm, IsTheSameOnAnyThreads) {
  Random random(1);
  // Few long lines are cut into parts, and many short ones go whole to a worker.
  for (const Dims& shape : {Dims{2, 6, 6000}, Dims{4, 300, 40}}) {
    for (const NormKind kind : {NormKind::layer, NormKind::group, NormKind::batch}) {
      for (const Dims& strides : image_strides(shape)) {
        NormCase c(spec_of(kind, Activation::relu()), values_around(1, random, shape, strides));
        c.add_gradients(random);
        expect_same_on_any_threads(
            random, [&](const Context& context) { return run_both_passes(c, context); });
        TestExecutor executor(2);
        run_both_passes(c, {.executor = &executor});
        EXPECT_EQ(executor.most_workers(), 2);
        if (is_small()) break;
      }
    }
  }
}

TEST(Norm, ComputesThePreactivationAgainToTheSameBits) {
  Random random(1);
  const Dims shape{2, 12, 50};
  for (const NormKind kind : norm_kinds) {
    for (const Activation& activation : {Activation::relu(), Activation::silu()}) {
      NormCase c(spec_of(kind, activation), values_around(1000, random, shape, {600, 1, 12}));
      c.add_gradients(random);
      const Values without = run_both_passes(c);
      c.preactivation = Tensor(shape, DataType::f32, {600, 1, 12});
      EXPECT_TRUE(same_bits(run_both_passes(c), without));
    }
  }
}

TEST(Norm, WorksInPlace) {
  Random random(1);
  const Dims shape{2, 12, 50};
  for (const NormKind kind : norm_kinds) {
    for (const Activation& activation : {Activation::relu(), Activation::gelu()}) {
      NormCase c(spec_of(kind, activation), values_around(0, random, shape, dense_strides(shape)));
      c.add_gradients(random);
      c.residual = values_around(0, random, shape, dense_strides(shape));
      c.preactivation = Tensor(shape);
      const Values apart = run_both_passes(c);
      const Values output = c.output.values();
      c.input_gradient = c.output_gradient;
      c.output = c.residual;
      const Values residual = c.residual.values();
      EXPECT_TRUE(same_bits(run_both_passes(c), apart));
      c.residual.assign(residual);
      Norm(c.spec).forward(c.input.view(), {c.weight.view(), c.bias.view()}, c.input.view(), {},
                           c.extras());
      EXPECT_TRUE(same_bits(c.input.values(), output));
    }
  }
}

TEST(Norm, CallsNeedNoOutputAndKeepOldRunningStatistics) {
  Random random(1);
  const Tensor input = Tensor({2, 2}).assign({1, 10, 3, 30});
  const Tensor old = Tensor({2}).fill(4);
  const Tensor mean({2});
  const Tensor variance({2});
  run_planned(random, [&](int workers) {
    return ChannelNormCall({.kind = NormKind::batch, .momentum = 0.5F},
                           {.input = input.view(),
                            .running_mean = old.view(),
                            .running_variance = old.view(),
                            .new_running_mean = mean.view(),
                            .new_running_variance = variance.view()},
                           workers);
  });
  EXPECT_EQ(old.values(), (Values{4, 4}));
  EXPECT_EQ(mean.values(), (Values{3, 12}));
  EXPECT_EQ(variance.values(), (Values{3, 102}));
  run_planned(random, [&](int workers) {
    return RowNormCall({}, {.input = input.view(), .mean = mean.view()}, workers);
  });
  EXPECT_EQ(mean.values(), (Values{5.5, 16.5}));
}

TEST(Norm, RefusesABadSpec) {
  const auto refuses = [](const NormSpec& spec, std::string_view words) {
    expect_error([&] { static_cast<void>(Norm(spec)); }, {words});
  };
  refuses({.kind = static_cast<NormKind>(4)}, "kind is number 4");
  refuses({.epsilon = -1}, "epsilon is -1");
  refuses({.kind = NormKind::group, .groups = 0}, "groups is 0");
  refuses({.groups = 2}, "groups is 2");
  refuses({.activation = Activation::clamp(1, 0)}, "activation");
  refuses({.uses_running_statistics = true}, "uses_running_statistics");
  refuses({.momentum = infinity}, "momentum is inf");
}

TEST(Norm, NamesTheBadArgument) {
  const Tensor input = Tensor({2, 6}).fill(1);
  const Tensor output({2, 6});
  const Tensor other({5});
  const Tensor per_channel = Tensor({6}).fill(1);
  const TensorView& x = input.view();
  const TensorView& y = output.view();
  const TensorView& bad = other.view();
  const TensorView& six = per_channel.view();
  const Norm layer;
  const Norm batch({.kind = NormKind::batch, .activation = Activation::relu()});
  expect_error([&] { layer.forward({}, {}, y); }, {"input is missing"});
  expect_error([&] { layer.forward(x, {}, {}); }, {"output is missing"});
  expect_error([&] { layer.forward(x, {}, bad); }, {"output", "[5]", "[2, 6]"});
  expect_error([&] { layer.forward(x, {bad}, y); }, {"weight", "[5]", "[6]"});
  expect_error([&] { layer.forward(x, {.scales = six}, y); }, {"scales is given"});
  expect_error([&] { layer.forward(x, {}, y, {}, {.mean = six}); }, {"mean", "[6]", "[2]"});
  expect_error([&] { layer.forward(x, {}, y, {}, {.running_mean = six}); },
               {"running_mean is given", "layer"});
  expect_error([&] { layer.forward(x, {}, y, {}, {.preactivation = y}); },
               {"output overlaps preactivation"});
  expect_error([&] { Norm({NormKind::rms}).forward(x, {}, y, {}, {.mean = bad}); },
               {"mean is given", "rms"});
  expect_error([&] { Norm({NormKind::group, 0, 4}).forward(x, {}, y); }, {"input", "4 groups"});
  expect_error([&] { batch.forward(six, {}, y); }, {"input", "2 or more axes"});
  expect_error([&] { batch.forward(x, {{}, bad}, y); }, {"bias"});
  expect_error([&] { batch.forward(x, {six}, y, {}, {.running_mean = six}); },
               {"running_mean overlaps weight"});
  expect_error(
      [&] {
        batch.forward(input.viewed_as({1, 6}, {6, 1}).view(), {},
                      output.viewed_as({1, 6}, {6, 1}).view(), {}, {.running_variance = six});
      },
      {"input", "more than one value"});
  expect_error(
      [&] { Norm({.kind = NormKind::batch, .uses_running_statistics = true}).forward(x, {}, y); },
      {"running_mean is missing"});
  expect_error([&] { batch.scratch_bytes({2, -1}, 1); }, {"input", "negative"});
  expect_error([&] { batch.scratch_bytes({2, 6}, 0); }, {"workers is 0"});

  NormGradients tensors{.output_gradient = x, .input = x, .input_gradient = y};
  expect_error([&] { batch.backward(tensors); }, {"mean is missing"});
  tensors.mean = six;
  expect_error([&] { batch.backward(tensors); }, {"inverse_deviation is missing"});
  tensors.inverse_deviation = six;
  tensors.residual_gradient = y;
  expect_error([&] { batch.backward(tensors); }, {"preactivation is missing"});
  tensors.preactivation = x;
  expect_error([&] { batch.backward(tensors); }, {"input_gradient overlaps residual_gradient"});
  EXPECT_TRUE(output.untouched());
  EXPECT_EQ(per_channel.values(), Values(6, 1));
}

TEST(Norm, TracesBothPasses) {
  Random random(1);
  NormCase c(spec_of(NormKind::batch), Tensor({2, 3}).fill(1));
  c.add_gradients(random);
  const std::string trace = verbose_output([&] { run_both_passes(c); });
  for (const char* words : {"norm forward", "norm backward", "kind=batch input=[2, 3]"}) {
    EXPECT_NE(trace.find(words), std::string::npos) << trace;
  }
}

}  // namespace
}  // namespace treadle::test
