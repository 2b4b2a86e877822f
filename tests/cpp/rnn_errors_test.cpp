// Bad input to an Rnn gets an error that names it, before anything is written.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "rnn_case.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

using Words = std::initializer_list<std::string_view>;

/// The arguments of a good call of either pass, for a test to spoil.
struct RnnCall {
  explicit RnnCall(const RnnCase& layer)
      : input(layer.inputs[0].view()),
        output(layer.outputs[0].view()),
        weights(layer.weight_views()),
        weight_gradients(layer.weight_gradient_views()),
        extras(layer.extras()),
        gradients(layer.gradients()) {}

  TensorView input;
  TensorView output;
  std::vector<RnnWeights> weights;
  std::vector<RnnWeightGradients> weight_gradients;
  RnnExtras extras;
  RnnGradients gradients;
  Context context;
};

class RnnErrors : public testing::Test {
 protected:
  using Spoil = std::function<void(RnnCall&)>;

  void expect_refused(const Spoil& spoil, Words words, Pass pass = Pass::forward) const {
    RnnCall call(layer);
    spoil(call);
    call.gradients.weights = call.weights;
    call.gradients.weight_gradients = call.weight_gradients;
    const auto unwritten = [](const Tensor& tensor) { return tensor.untouched(); };
    if (pass == Pass::forward) {
      expect_error(
          [&] { rnn.forward(call.input, call.weights, call.output, call.context, call.extras); },
          words);
      EXPECT_TRUE(std::ranges::all_of(layer.outputs, unwritten));
      EXPECT_TRUE(std::ranges::equal(layer.workspace.bytes(),
                                     nan_buffer(layer.workspace.bytes().size()).bytes()));
      return;
    }
    expect_error([&] { rnn.backward(call.gradients, call.context); }, words);
    EXPECT_TRUE(std::ranges::all_of(layer.input_gradients, unwritten));
    for (const auto& parts : layer.weight_gradients) {
      EXPECT_TRUE(std::ranges::all_of(parts, unwritten));
    }
  }

  Random random{1};
  RnnCase layer{random, {Cell::lstm, 5, 8, 0, 3}, {4, 2}};
  Rnn rnn{layer.spec};
  std::array<std::byte, 8> little{};
};

TEST_F(RnnErrors, Specs) {
  const auto refused = [](const RnnSpec& spec, Words words) {
    expect_error([&] { (void)Rnn(spec); }, words);
  };
  refused({static_cast<Cell>(9), 1, 1}, {"cell", "9"});
  refused({Cell::lstm, -1, 1}, {"input_size", "-1"});
  refused({Cell::lstm, 1, 0}, {"hidden_size", "0"});
  refused({Cell::lstm, 1, 1, -2}, {"projection_size", "-2"});
  refused({Cell::gru, 1, 4, 2}, {"projection_size", "2", "LSTM"});
  refused({Cell::lstm, 1, 1, 0, 0}, {"layers", "0"});
  refused({Cell::lstm, 1, 1, 0, 1025}, {"layers", "1025", "1024"});
  refused({Cell::lstm, 1, Index{1} << 40}, {"weights"});
  refused({.input_size = 1, .hidden_size = 1, .math = static_cast<Math>(7)}, {"math", "7"});
  expect_error([&] { rnn.scratch_bytes(-1, 1, 1); }, {"steps", "-1"});
  expect_error([&] { rnn.scratch_bytes(1, 1, 0); }, {"workers", "0"});
  expect_error([&] { rnn.scratch_bytes(Index{1} << 40, Index{1} << 40, 1); }, {"input"});
  expect_error([&] { rnn.workspace_bytes(-3); }, {"rows", "-3"});
}

TEST_F(RnnErrors, StatesOfTheWrongShape) {
  const Tensor hidden = Tensor({4, 1, 1}).fill(0);
  const Tensor cell = Tensor({3, 2, 1}).fill(0);
  expect_refused([&](RnnCall& c) { c.extras.initial_hidden = hidden.view(); },
                 {"initial_hidden", "[4, 1, 1]", "[3, 2, 8]"});
  expect_refused([&](RnnCall& c) { c.extras.initial_cell = cell.view(); },
                 {"initial_cell", "[3, 2, 1]", "[3, 2, 8]"});
  expect_refused([&](RnnCall& c) { c.extras.final_cell = cell.view(); }, {"final_cell"});

  RnnCase gru(random, {Cell::gru, 5, 8, 0, 3}, {4, 2});
  gru.inputs[2] = layer.inputs[2];
  expect_error([&] { gru.forward(Form::plain); }, {"initial_cell", "LSTM"});
}

TEST_F(RnnErrors, Sequences) {
  expect_refused([](RnnCall& c) { c.input.shape[2] = 4; }, {"input", "4", "5"});
  expect_refused([](RnnCall& c) { c.input = {}; }, {"input"});
  expect_refused([](RnnCall& c) { c.input.data = nullptr; }, {"input", "null"});
  expect_refused([&](RnnCall& c) { c.input = layer.inputs[0].viewed_as({5}, {1}).view(); },
                 {"input", "[5]", "2 or 3"});
  expect_refused([](RnnCall& c) { c.output.shape[0] = 3; }, {"output", "[3, 2, 8]", "[4, 2, 8]"});
  expect_refused([](RnnCall& c) { c.output.type = DataType::bf16; }, {"output", "bf16", "f32"});

  const auto lengths = [&](const std::vector<Index>& values, Words words) {
    expect_refused([&](RnnCall& c) { c.extras.lengths = values; }, words);
  };
  lengths({4}, {"lengths", "1", "2"});
  lengths({4, 5}, {"lengths[1]", "5", "4"});
  lengths({-1, 4}, {"lengths[0]", "-1"});

  const auto batch_sizes = [&](const std::vector<Index>& values, Words words) {
    const auto spoil = [&](RnnCall& c) {
      c.input = layer.inputs[0].viewed_as({8, 5}, {5, 1}).view();
      c.extras.batch_sizes = values;
    };
    expect_refused(spoil, words);
  };
  batch_sizes({2, 3, 3}, {"batch_sizes[1]", "3", "2"});
  batch_sizes({4, 4, 0}, {"batch_sizes[2]", "0"});
  batch_sizes({2, 2}, {"batch_sizes", "4", "8"});
  const std::vector<Index> twos = {2, 2};
  expect_refused([&](RnnCall& c) { c.extras.batch_sizes = twos; }, {"input", "batch_sizes"});
  expect_refused([&](RnnCall& c) { c.extras.lengths = c.extras.batch_sizes = twos; },
                 {"lengths", "batch_sizes"});
}

TEST_F(RnnErrors, Weights) {
  expect_refused([](RnnCall& c) { c.weights.pop_back(); }, {"weights", "2", "3"});
  expect_refused([](RnnCall& c) { c.weights[2].hidden_weight = {}; },
                 {"weights[2]", "hidden_weight"});
  expect_refused([](RnnCall& c) { c.weights[1] = c.weights[0]; },
                 {"weights[1]", "input_weight", "[32, 5]", "[32, 8]"});
  expect_refused([](RnnCall& c) { c.weights[0].input_weight.type = DataType::bf16; },
                 {"input_weight", "bf16"});
  expect_refused([](RnnCall& c) { c.weights[0].hidden_bias.shape[0] = 8; }, {"hidden_bias", "32"});
  expect_refused([](RnnCall& c) { c.weights[0].projection = c.weights[0].hidden_weight; },
                 {"projection"});

  const RnnCase other(random, {Cell::lstm, 5, 8, 0, 2}, {4, 2});
  const PackedWeights foreign = Rnn(other.spec).pack(other.weight_views());
  const RnnCall call(layer);
  expect_error([&] { rnn.forward(call.input, foreign, call.output); }, {"layers=2", "layers=3"});
  expect_error([&] { rnn.forward(call.input, PackedWeights(), call.output); }, {"weights"});
  expect_error([&] { rnn.pack(other.weight_views()); }, {"weights", "2", "3"});
  expect_error([&] { rnn.pack_into(little, call.weights); }, {"memory", "8"});
  EXPECT_TRUE(layer.outputs[0].untouched());
}

TEST_F(RnnErrors, DropoutMemoryAndOverlap) {
  for (const float share : {-0.1F, 1.5F, std::nanf("")}) {
    expect_refused([&](RnnCall& c) { c.extras.dropout = share; }, {"dropout", "0 to 1"});
  }
  expect_refused([](RnnCall& c) { c.extras.workspace = c.extras.workspace.subspan(4); },
                 {"workspace", "at least"});
  const GuardedBuffer roomy(layer.workspace.bytes().size() + 4, Edge::front);
  expect_refused([&](RnnCall& c) { c.extras.workspace = roomy.bytes().subspan(1); },
                 {"workspace", "misaligned"});
  expect_refused([&](RnnCall& c) { c.context.scratch = little; }, {"scratch", "8"});
  expect_refused([](RnnCall& c) { c.input.data = c.output.data; }, {"output", "input", "overlap"});
  expect_refused([](RnnCall& c) { c.extras.final_cell = c.extras.final_hidden; },
                 {"final_cell", "final_hidden", "overlap"});
  expect_refused([](RnnCall& c) { c.extras.initial_cell = c.extras.final_hidden; },
                 {"initial_cell", "final_hidden", "overlap"});
  expect_refused([](RnnCall& c) { c.weights[1].input_bias.data = c.output.data; },
                 {"input_bias", "output", "overlap"});
}

TEST_F(RnnErrors, Backward) {
  const auto refused = [&](const Spoil& spoil, Words words) {
    expect_refused(spoil, words, Pass::backward);
  };
  refused([](RnnCall&) {}, {"workspace", "forward"});
  layer.forward(Form::plain);
  RnnCase other(random, {Cell::gru, 5, 8, 0, 3}, {4, 2});
  other.forward(Form::plain);
  const std::vector<Index> lengths = {4, 3};
  refused([](RnnCall& c) { c.gradients.workspace = {}; }, {"workspace", "0 bytes"});
  refused([&](RnnCall& c) { c.gradients.workspace = other.workspace.bytes(); }, {"workspace"});
  refused([](RnnCall& c) { c.gradients.workspace = c.gradients.workspace.first(100); },
          {"workspace", "100", "at least"});
  refused([&](RnnCall& c) { c.gradients.lengths = lengths; }, {"lengths", "forward"});
  refused([](RnnCall& c) { c.gradients.output_gradient.shape[0] = 3; },
          {"output_gradient", "[3, 2, 8]", "[4, 2, 8]"});
  refused([](RnnCall& c) { c.gradients.input_gradient.shape[1] = 1; }, {"input_gradient"});
  refused([](RnnCall& c) { c.gradients.final_cell_gradient.shape[0] = 1; },
          {"final_cell_gradient"});
  refused([](RnnCall& c) { c.weights.clear(); }, {"weights", "0", "3"});
  refused([](RnnCall& c) { c.weight_gradients.pop_back(); }, {"weight_gradients", "2", "3"});
  refused([](RnnCall& c) { c.weight_gradients[0].input_weight.shape[1] = 4; },
          {"weight_gradients[0]", "input_weight"});
  refused([](RnnCall& c) { c.weight_gradients[1].input_bias = c.weight_gradients[1].hidden_bias; },
          {"input_bias", "hidden_bias", "overlap"});
  refused([](RnnCall& c) { c.weight_gradients[1] = c.weight_gradients[2]; },
          {"weight_gradients", "overlap"});
  refused([](RnnCall& c) { c.weights[2].hidden_weight = c.weight_gradients[1].hidden_weight; },
          {"hidden_weight", "overlap"});
  refused([&](RnnCall& c) { c.context.scratch = little; }, {"scratch", "8"});
}

}  // namespace
}  // namespace treadle::test
