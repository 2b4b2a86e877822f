// Rnn against the f64 reference.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rnn_case.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

/// On a random count of workers, with just the scratch that the operator asks for, full of NaN.
void expect_right_in_given_scratch(Random& random, RnnCase& layer) {
  TestExecutor executor(random.workers(), Schedule::in_turn);
  const Rnn rnn(layer.spec);
  const auto bytes = [&](Pass pass) {
    return rnn.scratch_bytes(layer.batch.steps, layer.batch.size, executor.concurrency(), pass);
  };
  if (random.one_in(5)) layer.workspace = {};
  const std::size_t backward = layer.workspace.bytes().empty() ? 0 : bytes(Pass::backward);
  const GuardedBuffer scratch = nan_buffer(std::max(bytes(Pass::forward), backward), random.edge());
  layer.expect_right(random.pick({Form::plain, Form::packed}),
                     {.executor = &executor, .scratch = scratch.bytes()});
}

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

TEST(RnnReference, GradientsMatchFiniteDifferences) {
  Random random(1);
  for (const RnnSpec& spec :
       every_cell({.input_size = 2, .hidden_size = 3, .layers = 2, .bidirectional = true})) {
    const RnnCase layer(random, spec, {3, 2, {2, 3}});
    const std::vector<Values> masks = {random.values(6 * layer.sizes.features)};
    RnnEntries<Values> weights;
    for (const auto& parts : layer.weights) weights.push_back(values_of(parts));
    RnnSide<Values> inputs = values_of(layer.inputs);
    RnnSide<Values> incoming;
    for (int i = 0; i < 3; ++i) incoming[i] = random.values(std::ssize(layer.outputs[i].values()));
    const auto loss = [&] {
      const auto out = RnnReference(spec, 6, layer.batch.places(), weights, masks).forward(inputs);
      return dot(incoming[0], out[0]) + dot(incoming[1], out[1]) + dot(incoming[2], out[2]);
    };
    const auto expect_slopes = [&](Values& values, const Values& gradient) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        const double old = values[i];
        values[i] = old + 1e-6;
        const double above = loss();
        values[i] = old - 1e-6;
        EXPECT_NEAR(gradient[i], (above - loss()) / 2e-6, 1e-7) << layer.description();
        values[i] = old;
      }
    };
    RnnReference reference(spec, 6, layer.batch.places(), weights, masks);
    reference.forward(inputs);
    RnnEntries<Values> of_weights;
    const RnnSide<Values> of_inputs = reference.backward(incoming, of_weights);
    for (int i = 0; i < 3; ++i) expect_slopes(inputs[i], of_inputs[i]);
    for (std::size_t entry = 0; entry < weights.size(); ++entry) {
      for (int i = 0; i < 5; ++i) expect_slopes(weights[entry][i], of_weights[entry][i]);
    }
  }
}

TEST(Rnn, SmallRandomCasesMatchTheReference) {
  for_each_seed(is_small() ? 120 : 400, [](Random& random) {
    RnnCase layer = RnnCase::random(random, 0, work_limit() / 8);
    expect_right_in_given_scratch(random, layer);
  });
}

TEST(Rnn, LargeRandomCasesMatchTheReference) {
  for_each_seed(18, [](Random& random) {
    RnnCase layer = RnnCase::random(random, work_limit() / 2, work_limit() * 2);
    expect_right_in_given_scratch(random, layer);
  });
}

// Steps that the whole team shares, by units and by rows, and steps that each worker has to itself.
TEST(Rnn, EveryWayToShareAStepMatchesTheReference) {
  Random random(1);
  const auto check = [&](const RnnSpec& spec, const RnnBatch& batch, int workers) {
    TestExecutor executor(workers);
    RnnCase(random, spec, batch)
        .expect_right(random.pick({Form::plain, Form::packed}), {.executor = &executor});
    EXPECT_GT(executor.most_workers(), 1);
  };
  for (const RnnSpec& spec :
       every_cell({.input_size = 40, .hidden_size = 33, .bidirectional = true})) {
    check(spec, {is_small() ? 12 : 50, 9}, 8);
  }
  check({Cell::lstm, 5, 161, 0, 1, true}, {3, 2}, 3);
  check({Cell::gru, 5, 17}, {2, 200}, 8);
  if (is_small()) return;
  check({Cell::lstm, 5, 200, 0, 1, true}, {2, 40}, 2);
  check({Cell::lstm, 5, 600, 530}, {2, 3}, 2);
}

TEST(Rnn, PairedStepsMatchTheReference) {
  Random random(1);
  const auto check = [&](const RnnSpec& spec, const RnnBatch& batch, Form form, int workers) {
    TestExecutor executor(workers);
    RnnCase layer(random, spec, batch);
    layer.workspace = {};
    layer.expect_right(form, {.executor = &executor});
  };
  check({Cell::gru, 3, 259, 0, 1, true}, {5, 2, {2, 5}}, Form::packed, 2);
  check({Cell::tanh, 3, 256}, {24, 1}, Form::plain, 1);
  if (is_small()) return;
  check({Cell::lstm, 3, 520}, {4, 1}, Form::packed, 2);
  check({Cell::tanh, 3, 256}, {400, 1}, Form::packed, 1);  // In two chunks.
}

TEST(Rnn, InfiniteHiddenWeightSpoilsTheFirstStepFromAnAbsentState) {
  Random random(1);
  RnnCase layer(random, {Cell::tanh, 3, 20}, {1, 9});
  layer.workspace = {};
  layer.inputs[1] = {};
  Values weight = layer.weights[0][1].values();
  weight[7] = HUGE_VAL;
  layer.weights[0][1].assign(weight);
  for (const Form form : {Form::plain, Form::packed}) {
    layer.forward(form);
    const auto is_nan = [](double value) { return std::isnan(value); };
    EXPECT_EQ(std::ranges::count_if(layer.outputs[0].values(), is_nan), 9);
  }
}

TEST(Rnn, EachGradientAloneIsTheSameAsWithAll) {
  Random random(1);
  for (const RnnSpec& spec :
       every_cell({.input_size = 5, .hidden_size = 9, .layers = 2, .bidirectional = true})) {
    RnnCase all(random, spec, {4, 3, {2, 4, 0}});
    all.expect_right(Form::plain);
    RnnCase none = all;
    none.input_gradients = {};
    none.weight_gradients.assign(all.weights.size(), {});
    const auto check = [&](Tensor& slot, const Tensor& gradient) {
      const Values expected = gradient.values();
      slot = gradient;
      EXPECT_TRUE(same_bits(none.backward(), expected)) << all.description();
      slot = {};
    };
    for (int i = 0; i < 3; ++i) check(none.input_gradients[i], all.input_gradients[i]);
    for (std::size_t entry = 0; entry < all.weights.size(); ++entry) {
      for (int i = 0; i < 5; ++i)
        check(none.weight_gradients[entry][i], all.weight_gradients[entry][i]);
    }
  }
}

TEST(Rnn, DeepAndBidirectionalGradientsAreRight) {
  Random random(1);
  for (const RnnSpec& spec :
       every_cell({.input_size = 10, .hidden_size = 20, .layers = 3, .bidirectional = true})) {
    RnnCase(random, spec, {7, 3}).expect_right(Form::plain);
  }
}

TEST(Rnn, TenThousandStepsStayAccurate) {
  Random random(1);
  for (const RnnSpec& spec : every_cell({.input_size = 3, .hidden_size = 5})) {
    RnnCase(random, spec, {is_small() ? 1000 : 10'000, 1}).expect_right(Form::packed);
  }
}

// Every gate is then exactly 0 or 1, so a naive e^x overflows.
TEST(Rnn, HugeInputsGiveFiniteAndRightValues) {
  Random random(1);
  for (const RnnSpec& spec : every_cell({.input_size = 1, .hidden_size = 19})) {
    for (const double size : {1e8, 1e20, 1e36}) {
      RnnCase layer(random, spec, {5, 3});
      layer.inputs[0].assign(random.values(15, size));
      layer.expect_right(Form::packed);
    }
  }
}

TEST(Rnn, NanSpoilsTheRestOfItsOwnSequenceAlone) {
  Random random(1);
  for (const RnnSpec& spec : every_cell({.input_size = 33, .hidden_size = 7, .layers = 2})) {
    RnnCase layer(random, spec, {4, 3});
    layer.workspace = {};
    Values input = layer.inputs[0].values();
    input[(2 * 3 + 1) * 33] = std::nan("");
    layer.inputs[0].assign(input);
    for (const Form form : {Form::plain, Form::packed}) layer.expect_right(form);
    const auto is_nan = [](double value) { return std::isnan(value); };
    EXPECT_EQ(std::ranges::count_if(layer.outputs[0].values(), is_nan), 2 * layer.sizes.width);
  }
}

TEST(Rnn, ZeroStepsPassTheStatesThrough) {
  Random random(1);
  for (const RnnSpec& spec : every_cell({.input_size = 3, .hidden_size = 5, .layers = 2})) {
    for (const RnnBatch& batch : {RnnBatch{0, 2}, {2, 0}, {0, 0}, {2, 2, {0, 0}}}) {
      RnnCase layer(random, spec, batch);
      layer.expect_right(Form::plain);
      EXPECT_TRUE(same_bits(layer.outputs[1].values(), layer.inputs[1].values()));
    }
  }
}

// Their products overflow, which UBSan would report.
TEST(Rnn, TheStridesOfAnEmptyTensorMayBeAnything) {
  Random random(1);
  RnnCase layer(random, {.input_size = 3, .hidden_size = 5, .layers = 2}, {2, 0});
  constexpr Index huge = Index{1} << 62;
  for (auto* tensors : {&layer.inputs, &layer.outputs}) {
    for (Tensor& tensor : *tensors) {
      if (tensor.given()) tensor = Tensor({1}).viewed_as(tensor.shape(), {huge, huge, huge});
    }
  }
  EXPECT_TRUE(layer.forward(Form::plain).empty());
}

TEST(RnnDropout, DropsItsShareAndScalesTheRest) {
  for (const float share : {0.0F, 0.1F, 0.5F, 0.9F, 1.0F}) {
    const Values factors = dropout_factors({50, 8}, 51, 1, share, 7);
    const auto dropped = std::ranges::count(factors, 0);
    EXPECT_NEAR(dropped, share * 20'400, 4 * std::sqrt(20'400 * share * (1 - share)));
    EXPECT_EQ(dropped + std::ranges::count(factors, 1 / (1 - share)), 20'400);
  }
}

TEST(RnnDropout, SeedsLayersStepsSequencesAndFeaturesAreIndependent) {
  const auto mask = [](Index layer, std::uint64_t seed) {
    return dropout_factors({50, 8}, 51, layer, 0.5, seed);
  };
  const Values first = mask(1, 7);
  EXPECT_EQ(mask(1, 7), first);
  // Factors are 0 or 2, so the products of independent ones have a mean of 1.
  const auto expect_independent = [&](Values other, Index shift) {
    std::ranges::rotate(other, other.begin() + shift);
    EXPECT_NEAR(dot(first, other) / 20'400, 1, 0.06) << shift;
  };
  expect_independent(mask(1, 8), 0);
  expect_independent(mask(1, 7 + (std::uint64_t{1} << 40)), 0);
  expect_independent(mask(2, 7), 0);
  for (const Index shift : {1, 8, 16, 51, 8 * 51}) expect_independent(first, shift);
}

TEST(RnnDropout, SparesTheInputAndTheLastLayer) {
  Random random(1);
  RnnCase layer(random, {Cell::gru, 5, 9}, {4, 3});
  const Values whole = layer.forward(Form::plain);
  layer.dropout = 0.5;
  EXPECT_TRUE(same_bits(layer.forward(Form::plain), whole));
}

TEST(RnnDropout, BothDirectionsAndBothPassesUseOneMask) {
  Random random(1);
  for (const float share : {0.5F, 1.0F}) {
    RnnCase layer(random, {Cell::lstm, 5, 9, 0, 3, true}, {6, 3, {2, 6, 5}});
    layer.dropout = share;
    layer.seed = 99;
    layer.expect_right(Form::plain);
  }
}

}  // namespace
}  // namespace treadle::test
