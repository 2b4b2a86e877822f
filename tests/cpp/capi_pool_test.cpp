// Pool, Embedding and Elementwise in C give the bits of C++.
#include <string>

#include "capi_case.hpp"
#include "support/compare.hpp"
#include "support/random.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {
namespace {

/// A result for C, and one for C++.
struct TwinResults {
  explicit TwinResults(const Dims& shape, DataType type = DataType::f32)
      : c(shape, type), cpp(shape, type) {}
  testing::AssertionResult agree() const { return same_bits(c.values(), cpp.values()); }

  Tensor c;
  Tensor cpp;
};

void expect_c_refusal(treadle_status status, const char* words) {
  EXPECT_EQ(status, TREADLE_BAD_ARGUMENT);
  EXPECT_NE(std::string(treadle_error_message()).find(words), std::string::npos)
      << treadle_error_message();
}

TEST(CPool, GivesTheSameBits) {
  Random random(1);
  CTensors c;
  const Dims kernel{3, 4}, stride{2, 3}, padding{1, 2}, padding_end{0, 3};
  for (const PoolKind kind : {PoolKind::max, PoolKind::average}) {
    const bool is_max = kind == PoolKind::max;
    const Dims dilation{is_max ? 2 : 1, 1};
    const Pool pool({kind, kernel, stride, dilation, padding, true, false, padding_end});
    const auto handle =
        created(treadle_pool_create, treadle_pool_destroy,
                {0, is_max ? TREADLE_POOL_MAX : TREADLE_POOL_AVERAGE, 2, kernel.begin(),
                 stride.begin(), dilation.begin(), padding.begin(), padding_end.begin(), 1, 1});
    const Tensor input = random.input({2, 5, 9, 10}, DataType::f32);
    Dims shape = input.shape();
    EXPECT_OK(treadle_pool_output_shape(handle.get(), c(input), &shape[0]));
    ASSERT_EQ(shape, pool.output_shape(input.shape()));
    std::size_t bytes = 0;
    EXPECT_OK(treadle_pool_scratch_bytes(handle.get(), c(input), 3, TREADLE_PASS_BACKWARD, &bytes));
    EXPECT_EQ(bytes, pool.scratch_bytes(input.shape(), 3, Pass::backward));

    const TwinResults output(shape), indices(shape, DataType::s64), gradient(input.shape());
    const TensorView places = is_max ? indices.cpp.view() : TensorView{};
    pool.forward(input.view(), output.cpp.view(), {}, places);
    pool.backward(output.cpp.view(), places, gradient.cpp.view());
    const treadle_tensor* c_places = is_max ? c(indices.c) : nullptr;
    EXPECT_OK(treadle_pool_forward(handle.get(), c(input), c(output.c), c_places, nullptr));
    EXPECT_OK(treadle_pool_backward(handle.get(), c(output.c), c_places, c(gradient.c), nullptr));
    EXPECT_TRUE(output.agree());
    EXPECT_TRUE(gradient.agree());
  }
  treadle_pool* handle = nullptr;
  const auto refuse = [&](const treadle_pool_spec& fields, const char* words) {
    const treadle_pool_spec spec = sized(fields);
    expect_c_refusal(treadle_pool_create(&spec, &handle), words);
  };
  refuse({.spatial_rank = 4}, "spatial_rank is 4");
  refuse({.spatial_rank = 1}, "kernel is NULL");
  refuse({.kind = 2, .spatial_rank = 1}, "kind is 2");
}

TEST(CEmbedding, GivesTheSameBits) {
  Random random(1);
  CTensors c;
  const Embedding embedding({2});
  const auto handle = created(treadle_embedding_create, treadle_embedding_destroy, {0, 1, 2});
  Tensor indices = Tensor({4}, DataType::s64).assign({2, 0, 0, 1});
  const Tensor weight = random.input({3, 5}, DataType::f32);
  std::size_t bytes = 0;
  EXPECT_OK(treadle_embedding_scratch_bytes(handle.get(), c(indices), c(weight), 1,
                                            TREADLE_PASS_BACKWARD, &bytes));
  EXPECT_EQ(bytes, embedding.scratch_bytes({4}, {3, 5}, 1, Pass::backward));

  TwinResults output({4, 5}), gradient({3, 5});
  embedding.forward(indices.view(), weight.view(), output.cpp.view());
  embedding.backward(output.cpp.view(), indices.view(), gradient.cpp.fill(1).view(), {}, true);
  EXPECT_OK(treadle_embedding_forward(handle.get(), c(indices), c(weight), c(output.c), nullptr));
  EXPECT_OK(treadle_embedding_backward(handle.get(), c(output.c), c(indices), c(gradient.c.fill(1)),
                                       1, nullptr));
  EXPECT_TRUE(output.agree());
  EXPECT_TRUE(gradient.agree());

  expect_c_refusal(
      treadle_embedding_forward(handle.get(), c(indices.fill(3)), c(weight), c(output.c), nullptr),
      "indices holds 3");
  treadle_embedding* other = nullptr;
  const auto spec = sized<treadle_embedding_spec>({.padding_index = 2});
  expect_c_refusal(treadle_embedding_create(&spec, &other), "has_padding_index");
}

TEST(CElementwise, GivesTheSameBits) {
  Random random(1);
  CTensors c;
  const Tensor input = random.input({6, 9}, DataType::f32);
  const Tensor factor = Tensor({9}, DataType::boolean).assign(random.bits(9));
  const Tensor residual = random.input({6, 1}, DataType::bf16);
  const ElementwiseExtras extras{factor.view(), residual.view(), 77};
  const auto c_extras = sized<treadle_elementwise_extras>({0, c(factor), c(residual), 77});
  for (const auto& [constant, activation] :
       {std::pair{TREADLE_ACTIVATION_CLAMP, Activation::clamp(-0.5F, 1)},
        {TREADLE_ACTIVATION_LEAKY_RELU, Activation::leaky_relu(0.3F)}}) {
    const Elementwise elementwise({activation, 0.25F});
    const auto handle =
        created(treadle_elementwise_create, treadle_elementwise_destroy,
                {0, constant, activation.min, activation.max, activation.slope, 0.25});
    std::size_t bytes = 0;
    EXPECT_OK(treadle_elementwise_scratch_bytes(handle.get(), 2, &bytes));
    EXPECT_EQ(bytes, elementwise.scratch_bytes(2));
    const TwinResults output({6, 9}), gradient({6, 9});
    elementwise.forward(input.view(), output.cpp.view(), {}, extras);
    elementwise.backward(output.cpp.view(), input.view(), gradient.cpp.view(), {}, extras);
    EXPECT_OK(treadle_elementwise_forward(handle.get(), c(input), c(output.c), &c_extras, nullptr));
    EXPECT_OK(treadle_elementwise_backward(handle.get(), c(output.c), c(input), c(gradient.c),
                                           &c_extras, nullptr));
    EXPECT_TRUE(output.agree());
    EXPECT_TRUE(gradient.agree());
  }
}

TEST(CElementwise, CopiesWithNoSpecAndNoExtras) {
  CTensors c;
  treadle_elementwise* handle = nullptr;
  EXPECT_OK(treadle_elementwise_create(nullptr, &handle));
  const Tensor output({2}, DataType::f16);
  EXPECT_OK(treadle_elementwise_forward(handle, c(Tensor({2}).assign({1, 2})), c(output), nullptr,
                                        nullptr));
  EXPECT_EQ(output.values(), (Values{1, 2}));
  treadle_elementwise_destroy(handle);
}

// Programs that are already built depend on these.
static_assert(offsetof(treadle_pool_spec, excludes_padding) == 72);
static_assert(offsetof(treadle_embedding_spec, padding_index) == 16);
static_assert(offsetof(treadle_elementwise_spec, dropout) == 32);
static_assert(offsetof(treadle_elementwise_extras, seed) == 24);

}  // namespace
}  // namespace treadle::test
