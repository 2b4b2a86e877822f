// The C interface's way to int8.
#include <vector>

#include "capi_case.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {
namespace {

/// (input - 10) * 0.5 by (weight - zero point) * scale is {-1, 4}: {-4, 16} in steps of 0.25.
class CApiIntegers : public testing::Test {
 protected:
  static Dims with_ones(Index rows, Index columns, bool is_image) {
    return is_image ? Dims{rows, columns, 1} : Dims{rows, columns};
  }

  template <class Handle>
  void check_layer(const Handle* layer, auto packed_bytes, auto pack, auto forward, bool is_image) {
    const Tensor x = input.viewed_as(with_ones(1, 2, is_image), with_ones(2, 1, is_image));
    const Tensor w = weight.viewed_as(with_ones(2, 2, is_image), with_ones(2, 1, is_image));
    const auto weights = sized<treadle_weights>({0, c(w), nullptr, c(scales), c(zero_points)});
    std::size_t bytes = 0;
    EXPECT_OK(packed_bytes(layer, &bytes));
    std::vector<std::byte> packed(bytes);
    EXPECT_OK(pack(layer, &weights, packed.data(), bytes, nullptr));
    for (auto args : {treadle_forward_args{.packed = packed.data(), .packed_bytes = bytes},
                      treadle_forward_args{.weight = weights.weight,
                                           .scales = weights.scales,
                                           .zero_points = weights.zero_points}}) {
      const Tensor output(x.shape(), DataType::s8);
      args.input = c(x);
      args.output = c(output);
      args.input_quantization = &of_input;
      args.output_quantization = &of_output;
      args = sized(args);
      EXPECT_OK(forward(layer, &args, nullptr));
      EXPECT_EQ(output.values(), expected);
    }
  }

  CTensors c;
  const Tensor input = Tensor({1, 2}, DataType::u8).assign({12, 6});
  const Tensor weight = Tensor({2, 2}, DataType::s8).assign({1, 1, 3, 1});
  const Tensor scales = Tensor({2}).assign({1, 2});
  const Tensor zero_points = Tensor({2}, DataType::s8).assign({0, 1});
  const treadle_quantization of_input = sized<treadle_quantization>({0, 0.5F, 10});
  const treadle_quantization of_output = sized<treadle_quantization>({0, 0.25F, 3});
  const Values expected{-4 + 3, 16 + 3};
};

TEST_F(CApiIntegers, Linear) {
  const auto linear = created(
      treadle_linear_create, treadle_linear_destroy,
      {.in_features = 2, .out_features = 2, .weight_type = TREADLE_S8, .output_type = TREADLE_S8});
  check_layer(linear.get(), treadle_linear_packed_bytes, treadle_linear_pack_weights,
              treadle_linear_forward, false);
}

TEST_F(CApiIntegers, Conv) {
  const std::int64_t kernel = 1;
  const auto conv =
      created(treadle_conv_create, treadle_conv_destroy,
              {0, 2, 2, 1, &kernel, {}, {}, {}, {}, {}, 0, 0, 0, 0, 0, TREADLE_S8, 0, TREADLE_S8});
  check_layer(conv.get(), treadle_conv_packed_bytes, treadle_conv_pack_weights,
              treadle_conv_forward, true);
}

TEST_F(CApiIntegers, Matmul) {
  const auto matmul = created(treadle_matmul_create, treadle_matmul_destroy,
                              {.output_type = TREADLE_S8, .integer_factors = 1});
  const Tensor right = weight.viewed_as({2, 2}, {1, 2});
  const Tensor output({1, 2}, DataType::s8);
  const auto quantization =
      sized<treadle_matmul_quantization>({0, &of_input, c(scales), c(zero_points), &of_output});
  EXPECT_OK(treadle_matmul_forward_quantized(matmul.get(), c(input), c(right), c(output),
                                             &quantization, nullptr));
  EXPECT_EQ(output.values(), expected);
}

TEST(CApiQuantize, EachSpecTakesIt) {
  constexpr std::int64_t size = 128;
  constexpr auto int8 = TREADLE_QUANTIZE_INT8;
  const auto expect_a_quarter = [](const auto& handle, auto packed_bytes, Index weights) {
    std::size_t bytes = 0;
    EXPECT_OK(packed_bytes(handle.get(), &bytes));
    EXPECT_NEAR(double(bytes) / double(4 * weights), 0.27, 0.02);
  };
  expect_a_quarter(created(treadle_linear_create, treadle_linear_destroy,
                           {.in_features = size, .out_features = size, .quantize = int8}),
                   treadle_linear_packed_bytes, size * size);
  const std::int64_t kernel = 3;
  expect_a_quarter(created(treadle_conv_create, treadle_conv_destroy,
                           {.in_channels = size,
                            .out_channels = size,
                            .spatial_rank = 1,
                            .kernel = &kernel,
                            .quantize = int8}),
                   treadle_conv_packed_bytes, 3 * size * size);
  expect_a_quarter(created(treadle_rnn_create, treadle_rnn_destroy,
                           {.input_size = size, .hidden_size = size, .quantize = int8}),
                   treadle_rnn_packed_bytes, 8 * size * size);

  const auto in_int4 =
      created(treadle_linear_create, treadle_linear_destroy,
              {.in_features = 8 * size, .out_features = size, .quantize = TREADLE_QUANTIZE_INT4});
  std::size_t bytes = 0;
  EXPECT_OK(treadle_linear_packed_bytes(in_int4.get(), &bytes));
  EXPECT_NEAR(double(8 * bytes) / (8 * size * size), 4.6, 0.1);
}

}  // namespace
}  // namespace treadle::test
