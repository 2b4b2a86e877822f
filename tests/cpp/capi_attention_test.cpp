// Attention through the C interface.
#include "attention_case.hpp"
#include "capi_case.hpp"
#include "support/compare.hpp"

namespace treadle::test {
namespace {

TEST(CApiAttention, GivesTheSameBitsInBothPasses) {
  Random random(1);
  AttentionCase test(random, {.key_heads = 2, .heads = 4, .queries = 9, .keys = 11, .size = 8});
  const float scale = 0.3F;
  test.spec = {.scale = scale, .causal = true, .dropout = 0.25F};
  test.seed = 0x123456789;
  test.mask = random.input({9, 11}, DataType::bf16);
  test.train(random).forward();
  test.backward();
  const Values output = test.output.values();
  const Values gradients = test.gradient_values();
  for (Tensor result : {test.output, test.log_sum_exp, test.query_gradient, test.key_gradient,
                        test.value_gradient, test.mask_gradient}) {
    result.erase();
  }

  const auto handle = created(treadle_attention_create, treadle_attention_destroy,
                              {.scale = &scale, .causal = 1, .dropout = 0.25});
  CTensors c;
  for (const auto& [given, pass] :
       {std::pair{TREADLE_PASS_FORWARD, Pass::forward}, {TREADLE_PASS_BACKWARD, Pass::backward}}) {
    size_t bytes = 0;
    EXPECT_OK(treadle_attention_scratch_bytes(handle.get(), c(test.query), c(test.key),
                                              c(test.value), 3, given, &bytes));
    EXPECT_EQ(bytes,
              Attention().scratch_bytes(test.n.query(), test.n.key(), test.n.value(), 3, pass));
  }
  const auto forward = sized<treadle_attention_forward_args>(
      {0, c(test.query), c(test.key), c(test.value), c(test.output), c(test.mask), test.seed,
       c(test.log_sum_exp)});
  EXPECT_OK(treadle_attention_forward(handle.get(), &forward, nullptr));
  EXPECT_TRUE(same_bits(test.output.values(), output));
  const auto backward = sized<treadle_attention_backward_args>(
      {0, c(test.output_gradient), c(test.query), c(test.key), c(test.value), c(test.mask),
       c(test.output), c(test.log_sum_exp), test.seed, c(test.query_gradient), c(test.key_gradient),
       c(test.value_gradient), c(test.mask_gradient)});
  EXPECT_OK(treadle_attention_backward(handle.get(), &backward, nullptr));
  EXPECT_TRUE(same_bits(test.gradient_values(), gradients));
}

TEST(CApiAttention, NamesTheBadArgument) {
  const auto refused = [](treadle_status status, std::string_view words) {
    EXPECT_EQ(status, TREADLE_BAD_ARGUMENT);
    EXPECT_TRUE(std::string_view(treadle_error_message()).starts_with(words))
        << treadle_error_message();
  };
  treadle_attention* handle = nullptr;
  const auto spec = sized<treadle_attention_spec>({.causal = 2});
  refused(treadle_attention_create(&spec, &handle), "causal is 2");
  const auto forward = sized<treadle_attention_forward_args>({});
  refused(treadle_attention_forward(handle, &forward, nullptr), "attention is NULL");
  EXPECT_OK(treadle_attention_create(nullptr, &handle));
  refused(treadle_attention_forward(handle, &forward, nullptr), "query is missing");
  refused(treadle_attention_backward(handle, nullptr, nullptr), "args is NULL");
  treadle_attention_destroy(handle);
}

}  // namespace
}  // namespace treadle::test
