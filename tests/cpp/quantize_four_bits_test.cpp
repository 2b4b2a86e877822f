// Weights of 4 bits: `Quantize::int4`, and a file's blocks.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "linear_case.hpp"
#include "ops/linear/block_format.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/quantize_reference.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

/// Every height of a tile, and enough rows to widen the weights.
constexpr Index batches[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 19};

LinearSpec int4_spec(Index depth, Index columns) {
  return {.in_features = depth, .out_features = columns, .quantize = Quantize::int4};
}

/// On the first `rows` of `input`.
Values first_results(const Linear& linear, const PackedWeights& packed, const Values& input,
                     Index rows) {
  const Index depth = linear.spec().in_features;
  const Tensor output({rows, linear.spec().out_features});
  linear.forward(Tensor({rows, depth}).assign({input.begin(), input.begin() + rows * depth}).view(),
                 packed, output.view());
  return output.values();
}

Values int4_product(const Values& input, const Values& weight, Index depth) {
  const Index columns = std::ssize(weight) / depth;
  const Linear linear(int4_spec(depth, columns));
  EXPECT_TRUE(linear.is_quantized());
  return first_results(linear, linear.pack(Tensor({columns, depth}).assign(weight).view()), input,
                       std::ssize(input) / depth);
}

void expect_in_any_batch(const Linear& linear, const PackedWeights& packed, const Values& input,
                         const Values& expected) {
  for (const Index rows : batches) {
    const Values actual = first_results(linear, packed, input, rows);
    EXPECT_TRUE(same_values(actual, {expected.begin(), expected.begin() + std::ssize(actual)}))
        << rows << " rows";
  }
}

TEST(FourBitQuantize, RaggedGroupsGiveTheSameBitsOnEveryIsaAndInAnyBatch) {
  Random random(1);
  for (const Index depth : {72, 119, 107 * 16, 107 * 32, 4304, 40'000}) {
    if (depth == 40'000 && is_small()) continue;
    SCOPED_TRACE(depth);
    const Index columns = std::max<Index>(depth < 2000 ? 75 : 9, 11'000 / depth);
    const Values input = rounded(random.values(19 * depth), DataType::f32);
    const Values weight = rounded(random.values(columns * depth), DataType::f32);
    const Linear linear(int4_spec(depth, columns));
    expect_in_any_batch(linear, linear.pack(Tensor({columns, depth}).assign(weight).view()), input,
                        quantized_product(input, weight, 19, depth, columns, Quantize::int4));
  }
}

TEST(FourBitQuantize, TheSearchBeatsRoundingByTheLargestValue) {
  Random random(2);
  const Values input = random.values(32 * 576);
  const Values weight = random.values(96 * 576);
  const Values exact = multiply(input, transpose(weight, 96, 576), 32, 576, 96);
  EXPECT_LT(relative_distance(int4_product(input, weight, 576), exact), 0.077);
}

TEST(FourBitQuantize, NothingSaturates) {
  // The rotation turns a lone value into a row of equal sizes, so every product is the largest.
  for (const double sign : {1, -1}) {
    Values input(9 * 512);
    Values weight(32 * 512);
    for (Index row = 0; row < 9; ++row) input[row * 512] = row % 2 == 0 ? 1 : -1;
    for (Index column = 0; column < 32; ++column) weight[column * 512] = sign;
    EXPECT_TRUE(is_close(int4_product(input, weight, 512),
                         multiply(input, transpose(weight, 32, 512), 9, 512, 32), 1e-6));
  }
}

TEST(FourBitQuantize, EachChannelHasItsOwnRange) {
  constexpr Index depth = 200;
  Random random(3);
  const Values input = random.values(depth);
  Values weight = random.values(64 * depth);
  Values expected = int4_product(input, weight, depth);
  std::fill_n(weight.begin(), depth, 0);
  weight[2 * depth - 1] = NAN;
  weight[2 * depth] = infinity;
  for (Index k = 0; k < depth; ++k) weight[3 * depth + k] *= 0x1p-60;
  expected[0] = 0;
  expected[1] = expected[2] = NAN;
  expected[3] *= 0x1p-60;
  EXPECT_TRUE(same_values(int4_product(input, weight, depth), expected));
}

TEST(FourBitQuantize, AnyThreadsGiveTheSameBits) {
  Random random(4);
  for (const ProductShape shape : {ProductShape{1, 700, 900}, {13, 400, 600}, {300, 128, 70}}) {
    const LinearCase layer(random, int4_spec(shape.depth, shape.columns), shape.rows);
    EXPECT_TRUE(expect_same_on_any_threads(
        random, [&](const Context& context) { return layer.forward(Form::packed, context); }));
  }
}

/// A file's tensors, and the values that they stand for.
struct BlockCase {
  BlockCase(Random& random, Index block, Index depth, Index columns)
      : blocks(ceil_div(depth, block)),
        nibbles({columns, blocks * block / 2}, DataType::u8),
        scales({columns, blocks}),
        zero_points({columns, ceil_div(blocks, 2)}, DataType::u8) {
    const auto draw_bytes = [&](Tensor& tensor) {
      Values bytes(tensor.shape()[0] * tensor.shape()[1]);
      for (double& byte : bytes) byte = double(random.between(0, 255));
      tensor.assign(bytes);
      return [bytes, width = tensor.shape()[1]](Index column, Index place) {
        return int(bytes[column * width + place / 2]) >> place % 2 * 4 & 15;
      };
    };
    const auto nibble = draw_bytes(nibbles);
    const auto zero_point = draw_bytes(zero_points);
    const Values factors = scales.assign(random.values(columns * blocks)).values();
    for (Index column = 0; column < columns; ++column) {
      for (Index k = 0; k < depth; ++k) {
        values.push_back((nibble(column, k) - zero_point(column, k / block)) *
                         factors[column * blocks + k / block]);
      }
    }
  }

  Weights weights() const { return {nibbles.view(), {}, scales.view(), zero_points.view()}; }

  Index blocks;
  Tensor nibbles;
  Tensor scales;
  Tensor zero_points;
  Values values;
};

struct BlockShape {
  Index block;
  Index depth;
  Index columns;
};
constexpr BlockShape ragged_blocks[] = {
    {32, 4304, 17}, {32, 107 * 32, 16}, {512, 700, 75}, {64, 50, 141}};

TEST(FourBitQuantize, BlocksGiveTheBitsOfTheirF32Copy) {
  Random random(5);
  for (const auto [block, depth, columns] : ragged_blocks) {
    SCOPED_TRACE(depth);
    const BlockCase file(random, block, depth, columns);
    const Values input = random.values(19 * depth);
    // Columns of zeros keep the copy from the kernels for few, which sum in another order.
    Values padded = file.values;
    const Index width = round_up(columns, 64);
    padded.resize(width * depth);
    const Linear copy({.in_features = depth, .out_features = width});
    Values expected = transpose(
        first_results(copy, copy.pack(Tensor({width, depth}).assign(padded).view()), input, 19), 19,
        width);
    expected.resize(columns * 19);

    const BlockFormat format{block};
    const Linear linear = format.linear(depth, columns);
    expect_in_any_batch(linear, format.pack(linear, file.weights(), {}), input,
                        transpose(expected, columns, 19));
  }
}

TEST(FourBitQuantize, BlocksAreExactOnAnInputThatRoundingKeeps) {
  Random random(6);
  for (const auto [block, depth, columns] : ragged_blocks) {
    SCOPED_TRACE(depth);
    const BlockCase file(random, block, depth, columns);
    Values input;
    for (Index i = 0; i < 19 * depth; ++i) {
      const Index k = i % depth;
      // The first row has the largest sums that there are.
      const Index steps = k % 32 == 0 || i < depth ? 127 : random.between(-127, 127);
      input.push_back(std::ldexp(double(steps), int(k / 32 % 5)));
    }
    const BlockFormat format{block, true};
    const Linear linear = format.linear(depth, columns);
    const PackedWeights packed = format.pack(linear, file.weights(), {});
    const Values actual = first_results(linear, packed, input, 19);
    EXPECT_TRUE(is_close(
        actual, multiply(input, transpose(file.values, columns, depth), 19, depth, columns), 1e-5));
    expect_in_any_batch(linear, packed, input, actual);
  }
}

}  // namespace
}  // namespace treadle::test
