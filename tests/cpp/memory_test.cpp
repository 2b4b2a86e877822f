// Operators keep to the memory that they are given (promises 2 and 8 of the design).
#include <gtest/gtest.h>

#include "linear_case.hpp"
#include "matmul_case.hpp"
#include "ops/product/b_access.hpp"
#include "runtime/cpu.hpp"
#include "runtime/team.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"
#include "treadle/runtime.hpp"

namespace treadle::test {
namespace {

/// The same values, with the last index of one axis past 2^31 elements from the first.
Tensor spread(const Tensor& tensor, int axis) {
  Dims strides = dense_strides(tensor.shape());
  strides[1 - axis] = 1;
  strides[axis] = (Index{1} << 31) / (tensor.shape()[axis] - 1) + 1;
  return Tensor::sparse(tensor.shape(), tensor.type(), strides).assign(tensor.values());
}

TEST(Memory, TheCounterSeesACallWithoutScratchAllocate) {
  Random random(1);
  const LinearCase layer(random, {.in_features = 300, .out_features = 200}, 50);
  const Linear linear(layer.spec);
  const Tensor output(layer.output_shape());
  const Weights weights{layer.weight.view()};
  EXPECT_GT(allocations_in([&] { linear.forward(layer.input.view(), weights, output.view()); }),
            0U);
}

// CTest also runs it alone, in a process that has not started OpenMP.
TEST(Memory, TheFirstForkOnAHostsThreadsAllocatesNothing) {
  TestExecutor executor(2, Schedule::in_turn);
  const auto fork = [&] { run_team({.executor = &executor}, {.workers = 2}, [](Worker&) {}); };
  EXPECT_EQ(allocations_in(fork), 0U);
  EXPECT_EQ(executor.runs(), 1);
}

TEST(Memory, LinearAllocatesNothingOnAnUnseenShape) {
  for_each_seed(30, [](Random& random) {
    const LinearCase layer(random, random.product_shape(work_limit() / 2));
    SCOPED_TRACE(layer.description());
    const BackwardCase pass(random, layer, BackwardCase::all, false);
    const Gradients gradients = pass.tensors();
    const Tensor output = random.output(layer.output_shape(), layer.spec.output_type);
    const Linear linear(layer.spec);
    const PackedWeights packed = linear.pack(layer.weight.view(), layer.bias.view());

    // Scratch for more rows and more workers serves fewer.
    TestExecutor executor(random.pick({1, 2, 8}), Schedule::in_turn);
    const Index rows = layer.rows + random.pick({0, 1, 9, 1000});
    const int workers = executor.concurrency() + random.pick({0, 1});
    const GuardedBuffer forward(linear.scratch_bytes(rows, workers));
    const GuardedBuffer backward(linear.scratch_bytes(rows, workers, Pass::backward));
    const Context context{.executor = &executor, .scratch = forward.bytes()};

    const CacheStats before = cache_stats();
    const auto run_all = [&] {
      linear.forward(layer.input.view(), packed, output.view(), context);
      linear.forward(layer.input.view(), Weights{layer.weight.view(), layer.bias.view()},
                     output.view(), context, {.residual = layer.residual.view()});
      linear.backward(gradients, {.executor = &executor, .scratch = backward.bytes()});
    };
    EXPECT_EQ(allocations_in(run_all), 0U);
    EXPECT_EQ(cache_stats().bytes, before.bytes);
  });
}

TEST(Memory, MatmulAllocatesNothingOnAnUnseenShape) {
  for_each_seed(30, [](Random& random) {
    const MatmulCase product = MatmulCase::draw(random, work_limit() / 2);
    const Matmul matmul(product.spec);
    Dims left = product.left.shape();
    Dims right = product.right.shape();
    left[left.rank() - 2] += random.pick({0, 1, 1000});
    right[right.rank() - 2] = left[left.rank() - 1] += random.pick({0, 1, 5000});
    right[right.rank() - 1] += random.pick({0, 1, 1000});
    TestExecutor executor(random.pick({1, 2, 8}), Schedule::in_turn);
    const GuardedBuffer scratch(matmul.scratch_bytes(left, right, executor.concurrency()));
    const auto run = [&] {
      matmul.forward(product.left.view(), product.right.view(), product.output.view(),
                     {.executor = &executor, .scratch = scratch.bytes()});
    };
    EXPECT_EQ(allocations_in(run), 0U) << product.description();
  });
}

// Planning touches no memory, so it can be tried on shapes far too large to run.
TEST(Memory, NoPlanNeedsMoreScratchThanTheBound) {
  Random random(1);
  std::byte somewhere{};
  const auto size = [&] { return random.between(0, Index{1} << random.between(1, 17)); };
  const auto matrix = [&](Index rows, Index columns) {
    return random.one_in(2) ? Matrix{&somewhere, random.type(), columns, 1}
                            : Matrix{&somewhere, random.type(), 1, rows};
  };
  const KernelTable& kernels = active_kernels();
  for (int round = is_small() ? 3000 : 50'000; round > 0; --round) {
    const auto [rows, depth, columns] = ProductShape{size(), size(), size()};
    Product product{
        rows, columns, depth, random.math(), matrix(rows, depth), matrix(depth, columns)};
    product.output = matrix(rows, columns);
    if (random.one_in(2)) product.bias = matrix(1, columns);
    if (random.one_in(2)) product.residual = matrix(rows, columns);
    const PackedMatrix format(kernel_for_packing(kernels, product.math, product.b.type), depth,
                              columns);
    if (random.one_in(2)) product.packed = format;
    const int workers = random.pick({1, 2, 3, 8, 64});
    ASSERT_LE(plan_product(kernels, product, workers).needs.scratch_bytes(),
              product_needs_bound(rows, columns, depth, workers).scratch_bytes())
        << rows << " x " << depth << " x " << columns << ", " << workers << " workers";
  }
}

TEST(Memory, PackingDependsOnNeitherThreadsNorOldContents) {
  for_each_seed(24, [](Random& random) {
    const LinearCase layer(random, random.product_shape(work_limit()));
    SCOPED_TRACE(layer.description());
    const Linear linear(layer.spec);
    const GuardedBuffer zeros(linear.packed_bytes(), Edge::front);
    const GuardedBuffer nans = nan_buffer(linear.packed_bytes(), Edge::front);
    TestExecutor executor(3);
    const PackedWeights first =
        linear.pack_into(zeros.bytes(), layer.weight.view(), layer.bias.view(), {.threads = 1});
    const PackedWeights second = linear.pack_into(nans.bytes(), layer.weight.view(),
                                                  layer.bias.view(), {.executor = &executor});
    const Tensor from_zeros(layer.output_shape(), layer.spec.output_type);
    const Tensor from_nans(layer.output_shape(), layer.spec.output_type);
    linear.forward(layer.input.view(), first, from_zeros.view());
    linear.forward(layer.input.view(), second, from_nans.view());
    EXPECT_TRUE(same_bits(from_nans.values(), from_zeros.values()));
  });
}

TEST(Memory, PackedWeightsOutliveTheirSourceAndTheirOperator) {
  Random random(1);
  LinearCase layer(random, {.in_features = 33, .out_features = 17}, 4);
  const Values expected = layer.expected_preactivation();
  const PackedWeights packed = Linear(layer.spec).pack(layer.weight.view(), layer.bias.view());
  layer.weight = layer.bias = {};
  clear_cache();
  const Tensor output(layer.output_shape());
  Linear(layer.spec).forward(layer.input.view(), packed, output.view());
  EXPECT_TRUE(is_close(output.values(), expected, f32_accuracy));
}

TEST(Memory, FastMathHalvesPackedWeightsOnlyWithBf16Instructions) {
  const auto bytes = [](Math math) {
    const Linear linear({.in_features = 768, .out_features = 768, .math = math});
    return static_cast<double>(linear.packed_bytes());
  };
  EXPECT_NEAR(bytes(Math::fast) / bytes(Math::f32), may_round(Math::fast) ? 0.5 : 1, 0.01);
}

TEST(Memory, OffsetsPass2GiB) {
  Random random(1);
  const auto specs = usual_specs(21, 19);
  for (const int axis : {0, 1}) {
    // The emulator keeps a record of every page that is mapped.
    if (is_small() && axis == 1) break;
    LinearCase layer(random, specs[axis == 0 ? 3 : 0], 10);
    layer.input = spread(layer.input, axis);
    layer.weight = spread(layer.weight, axis);
    Tensor output = spread(Tensor(layer.output_shape(), layer.spec.output_type), axis);
    const Values expected = layer.expected_preactivation();
    const double tolerance = accuracy(output.type());
    for (const Form form : {Form::plain, Form::packed}) {
      layer.forward(form, output.fill(0).view());
      EXPECT_TRUE(is_close(output.values(), expected, tolerance));
    }

    const Dims& strides = layer.weight.view().strides;
    const MatmulCase product{{layer.spec.math, output.type()},
                             layer.input,
                             layer.weight.viewed_as({21, 19}, {strides[1], strides[0]}),
                             output.fill(0)};
    Matmul(product.spec).forward(layer.input.view(), product.right.view(), output.view());
    EXPECT_TRUE(is_close(output.values(), product.expected(), tolerance));

    BackwardCase pass(random, layer, BackwardCase::of_input | BackwardCase::of_weight, false);
    pass.output_gradient = output;
    pass.run();
    pass.expect_gradients();
  }
}

}  // namespace
}  // namespace treadle::test
