// What does not change an Rnn's bits, and the memory that it takes.
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "rnn_case.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"
#include "treadle/runtime.hpp"

namespace treadle::test {
namespace {

/// Part of one axis.
TensorView narrowed(const Tensor& tensor, int axis, Index first, Index count) {
  TensorView view = tensor.view();
  if (!view.given()) return view;
  const Index offset = first * view.strides[axis] * (view.type == DataType::f32 ? 4 : 2);
  view.data = static_cast<std::byte*>(view.data) + offset;
  view.shape[axis] = count;
  return view;
}

RnnSpec random_spec(Random& random) {
  return RnnCase::random(random, 0, work_limit() / 8, RnnCase::Tensors::usual).spec;
}

/// The batch must have lengths.
void expect_same_one_by_one(RnnCase& layer, const Context& context = {}) {
  const RnnBatch& batch = layer.batch;
  SCOPED_TRACE(layer.description());
  layer.forward(Form::packed);
  const RnnSide<Values> together = values_of(layer.outputs);

  const Rnn rnn(layer.spec);
  const PackedWeights packed = rnn.pack(layer.weight_views());
  for (Tensor& output : layer.outputs) {
    if (output.given()) output.erase();
  }
  for (Index i = 0; i < batch.size; ++i) {
    const auto own = [&](const Tensor& tensor) { return narrowed(tensor, 1, i, 1); };
    rnn.forward(own(layer.inputs[0]), packed, own(layer.outputs[0]), context,
                {own(layer.inputs[1]), own(layer.inputs[2]), own(layer.outputs[1]),
                 own(layer.outputs[2]), std::span(batch.lengths).subspan(i, 1)});
  }
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(same_bits(layer.outputs[i].values(), together[i]));
}

TEST(Threads, RnnIsTheSameToTheBitInBothPasses) {
  int forks = 0;
  for_each_seed(18, [&](Random& random) {
    RnnCase layer = RnnCase::random(random, work_limit() / 2, work_limit() * 2);
    SCOPED_TRACE(layer.description());
    const Form form = random.pick({Form::plain, Form::packed});
    forks += expect_same_on_any_threads(random, [&](const Context& context) {
      Values all = layer.forward(form, context);
      const Values gradients = layer.backward(context);
      all.insert(all.end(), gradients.begin(), gradients.end());
      return all;
    });
  });
  EXPECT_GT(forks, 0);
}

TEST(Threads, OneRnnAndOneWorkspaceServeEightThreads) {
  Random random(1);
  RnnCase layer(random, {Cell::lstm, 20, 40, 24, 2, true}, {6, 4, {3, 6, 0, 5}});
  layer.forward(Form::packed);
  layer.backward();
  const Rnn rnn(layer.spec);
  const auto weights = layer.weight_views();
  const PackedWeights packed = rnn.pack(weights);
  RnnExtras extras = layer.extras();
  extras.final_hidden = extras.final_cell = {};
  extras.workspace = {};
  on_threads(8, [&](int) {
    const Tensor output(layer.outputs[0].shape());
    const Tensor gradient(layer.inputs[0].shape());
    RnnGradients tensors = layer.gradients();
    tensors.weights = weights;
    tensors.input_gradient = gradient.view();
    tensors.initial_hidden_gradient = tensors.initial_cell_gradient = {};
    for (int turn = 0; turn < 3; ++turn) {
      rnn.forward(layer.inputs[0].view(), packed, output.view(), {}, extras);
      rnn.backward(tensors);
      EXPECT_TRUE(same_bits(output.values(), layer.outputs[0].values()));
      EXPECT_TRUE(same_bits(gradient.values(), layer.input_gradients[0].values()));
    }
  });
}

TEST(Rnn, PackedSequenceIsTheSameWhateverElseIsInItsBatch) {
  for_each_seed(24, [](Random& random) {
    RnnBatch batch{random.between(1, 9), random.between(2, is_small() ? 14 : 60)};
    for (Index i = 0; i < batch.size; ++i) batch.lengths.push_back(random.between(0, batch.steps));
    RnnCase layer(random, random_spec(random), batch);
    expect_same_one_by_one(layer);
  });
}

// Alone, the longer sequences run in paired steps, unless the workers are too many.
TEST(Rnn, SequenceOfAWideLayerIsTheSameWhateverElseIsInItsBatch) {
  Random random(1);
  const auto check = [&](const RnnSpec& spec, int workers) {
    TestExecutor executor(workers);
    RnnCase layer(random, spec, {4, 7, {4, 1, 3, 0, 1, 1, 1}});
    layer.workspace = {};
    expect_same_one_by_one(layer, {.executor = &executor});
  };
  check({Cell::gru, 3, 259}, 1);
  check({Cell::relu, 3, 259, 0, 1, true, DataType::bf16, Math::bf16}, 2);
  if (is_small()) return;
  for (const int workers : {2, 8}) check({Cell::lstm, 3, 520}, workers);
  check({Cell::tanh, 3, 1700}, 3);
}

TEST(Rnn, StreamingInChunksEqualsOneCall) {
  for_each_seed(24, [](Random& random) {
    RnnSpec spec = random_spec(random);
    spec.bidirectional = false;
    const Index steps = random.between(2, is_small() ? 16 : 70);
    RnnCase layer(random, spec, {steps, random.pick({1, 2, 7})});
    SCOPED_TRACE(layer.description());
    layer.forward(Form::packed);

    const Rnn rnn(spec);
    const PackedWeights packed = rnn.pack(layer.weight_views());
    const Tensor output(layer.outputs[0].shape(), spec.output_type);
    const TensorView hidden = layer.inputs[1].view();
    const TensorView cell = layer.inputs[2].view();
    for (Index step = 0, count = 0; step < steps; step += count) {
      count = std::min(steps - step, random.pick<Index>({0, 1, 1, 3, 20}));
      rnn.forward(narrowed(layer.inputs[0], 0, step, count), packed,
                  narrowed(output, 0, step, count), {}, {hidden, cell, hidden, cell});
    }
    EXPECT_TRUE(same_bits(output.values(), layer.outputs[0].values()));
    for (const int i : {1, 2}) {
      EXPECT_TRUE(same_bits(layer.inputs[i].values(), layer.outputs[i].values()));
    }
  });
}

TEST(Rnn, BackwardRunsTwiceAndNeedsNothingButTheWorkspace) {
  for_each_seed(18, [](Random& random) {
    RnnCase layer = RnnCase::random(random, 0, work_limit() / 8);
    SCOPED_TRACE(layer.description());
    layer.forward(Form::packed);
    const GuardedBuffer copy(layer.workspace.bytes().size());
    std::ranges::copy(layer.workspace.bytes(), copy.bytes().begin());
    const Values first = layer.backward();
    EXPECT_TRUE(std::ranges::equal(layer.workspace.bytes(), copy.bytes()));

    clear_cache();
    layer.workspace = copy;
    layer.inputs[0].erase();
    layer.outputs[0].erase();
    EXPECT_TRUE(same_bits(layer.backward(), first));
  });
}

TEST(Rnn, ScratchForLargerSizesSufficesAndNothingIsAllocated) {
  for_each_seed(45, [](Random& random) {
    const RnnCase layer = RnnCase::random(random, 0, work_limit() / 2);
    SCOPED_TRACE(layer.description());
    const Rnn rnn(layer.spec);
    const auto weights = layer.weight_views();
    const auto weight_gradients = layer.weight_gradient_views();
    const PackedWeights packed = rnn.pack(weights);
    RnnGradients tensors = layer.gradients();
    tensors.weights = weights;
    tensors.weight_gradients = weight_gradients;
    TestExecutor executor(random.pick({1, 3}), Schedule::in_turn);
    const auto scratch_for = [&](Pass pass) {
      const auto more = [&] { return random.pick({0, 0, 1, 30}); };
      const Index steps = layer.batch.steps + more();
      const Index size = layer.batch.size + more();
      return nan_buffer(rnn.scratch_bytes(steps, size, executor.concurrency() + more(), pass));
    };
    const GuardedBuffer forward = scratch_for(Pass::forward);
    const GuardedBuffer backward = scratch_for(Pass::backward);
    const TensorView input = layer.inputs[0].view();
    const TensorView output = layer.outputs[0].view();
    const auto run = [&] {
      rnn.forward(input, packed, output, {&executor, forward.bytes()}, layer.extras());
      rnn.forward(input, weights, output, {&executor, forward.bytes()}, layer.extras());
      rnn.backward(tensors, {&executor, backward.bytes()});
    };
    EXPECT_EQ(allocations_in(run), 0U);
    EXPECT_LE(executor.runs(), 3);
  });
}

TEST(Rnn, InferenceScratchGrowsOnlyByTheOutputsBetweenLayers) {
  const auto growth = [](Index layers) {
    const Rnn rnn({Cell::lstm, 40, 112, 0, layers});
    return rnn.scratch_bytes(1'001'000, 4, 2) - rnn.scratch_bytes(1000, 4, 2);
  };
  constexpr std::size_t output_bytes = sizeof(float) * 1'000'000 * 4 * 112;
  EXPECT_EQ(growth(1), 0U);
  EXPECT_EQ(growth(2), output_bytes);
  EXPECT_EQ(growth(9), 2 * output_bytes);
}

TEST(Rnn, OffsetsPastFourGibibytesAreRight) {
  Random random(1);
  RnnCase layer(random, {Cell::gru, 5, 5, 0, 1, true}, {2, 2});
  const auto spread = [](const Tensor& tensor, const Dims& strides) {
    return Tensor::sparse(tensor.shape(), tensor.type(), strides).assign(tensor.values());
  };
  const Values expected = layer.forward(Form::packed);
  constexpr Index far = (Index{1} << 30) + 64;
  const Tensor input = spread(layer.inputs[0], {far, 5, 1});
  const Tensor output = Tensor::sparse({2, 2, 10}, DataType::f32, {10, far, 1});
  const Rnn rnn(layer.spec);
  rnn.forward(input.view(), rnn.pack(layer.weight_views()), output.view(), {}, layer.extras());
  EXPECT_TRUE(same_bits(output.values(), rows_of(expected, 40, 0)));
}

}  // namespace
}  // namespace treadle::test
