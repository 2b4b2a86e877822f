// The norms and softmax through the C interface give the bits of the C++ one.
#include "capi_case.hpp"
#include "norm_case.hpp"
#include "support/compare.hpp"
#include "treadle/softmax.hpp"

namespace treadle::test {
namespace {

void expect_refusal(treadle_status status, std::string_view words) {
  EXPECT_EQ(status, TREADLE_BAD_ARGUMENT);
  const std::string_view message = treadle_error_message();
  EXPECT_NE(message.find(words), std::string_view::npos) << message;
}

/// With every optional tensor that suits the spec.
NormCase full_norm_case(const NormSpec& spec) {
  Random random(1);
  const Dims shape{3, 4, 5};
  NormCase c(spec, values_around(0, random, shape, dense_strides(shape)));
  c.add_gradients(random);
  c.residual = random.input(shape, DataType::bf16);
  c.preactivation = Tensor(shape);
  c.residual_gradient = Tensor(shape);
  c.weight_gradient.fill(1);
  c.bias_gradient.fill(2);
  c.accumulate = true;
  if (spec.kind == NormKind::batch) {
    c.running_mean = Tensor({4}).fill(0.5);
    c.running_variance = Tensor({4}).fill(2);
  }
  return c;
}

void compare_norms(const treadle_norm_spec& fields, const NormSpec& spec) {
  const NormCase theirs = full_norm_case(spec);
  const Norm norm(spec);
  norm.forward(theirs.input.view(), {theirs.weight.view(), theirs.bias.view()},
               theirs.output.view(), {}, theirs.extras());
  norm.backward(theirs.gradients());

  const NormCase ours = full_norm_case(spec);
  CTensors tensors;
  const auto c = [&](const Tensor& tensor) { return tensor.given() ? tensors(tensor) : nullptr; };
  const auto handle = created(treadle_norm_create, treadle_norm_destroy, fields);
  const auto forward = sized<treadle_norm_forward_args>(
      {0, c(ours.input), c(ours.output), c(ours.weight), c(ours.bias), c(ours.residual),
       c(ours.preactivation), c(ours.mean), c(ours.inverse_deviation), c(ours.running_mean),
       c(ours.running_variance)});
  EXPECT_OK(treadle_norm_forward(handle.get(), &forward, nullptr));
  const auto backward = sized<treadle_norm_backward_args>(
      {0, c(ours.output_gradient), c(ours.input), c(ours.weight), c(ours.bias), c(ours.mean),
       c(ours.inverse_deviation), c(ours.preactivation), c(ours.input_gradient),
       c(ours.weight_gradient), c(ours.bias_gradient), c(ours.residual_gradient), 1});
  EXPECT_OK(treadle_norm_backward(handle.get(), &backward, nullptr));
  for (const auto result :
       {&NormCase::output, &NormCase::preactivation, &NormCase::mean, &NormCase::inverse_deviation,
        &NormCase::running_mean, &NormCase::running_variance, &NormCase::input_gradient,
        &NormCase::weight_gradient, &NormCase::bias_gradient, &NormCase::residual_gradient}) {
    EXPECT_TRUE(same_bits((ours.*result).values(), (theirs.*result).values()));
  }

  Index shape[2] = {};
  EXPECT_OK(treadle_norm_statistics_shape(handle.get(), c(ours.input), shape));
  EXPECT_TRUE(std::equal(ours.inverse_deviation.shape().begin(),
                         ours.inverse_deviation.shape().end(), shape));
  std::size_t bytes = 0;
  EXPECT_OK(
      treadle_norm_scratch_bytes(handle.get(), c(ours.input), 3, TREADLE_PASS_BACKWARD, &bytes));
  EXPECT_EQ(bytes, norm.scratch_bytes(ours.input.shape(), 3, Pass::backward));
}

TEST(CApiNorm, MatchesCpp) {
  const float zero = 0;
  const float half = 0.5F;
  compare_norms({}, {});
  compare_norms({.kind = TREADLE_NORM_RMS, .epsilon = &zero}, {NormKind::rms, 0});
  compare_norms({.kind = TREADLE_NORM_GROUP,
                 .groups = 2,
                 .activation = TREADLE_ACTIVATION_CLAMP,
                 .clamp_min = -1,
                 .clamp_max = 2},
                {.kind = NormKind::group, .groups = 2, .activation = Activation::clamp(-1, 2)});
  compare_norms(
      {.kind = TREADLE_NORM_BATCH,
       .activation = TREADLE_ACTIVATION_LEAKY_RELU,
       .slope = 0.25,
       .momentum = &half},
      {.kind = NormKind::batch, .activation = Activation::leaky_relu(0.25F), .momentum = half});
  compare_norms({.kind = TREADLE_NORM_BATCH, .uses_running_statistics = 1},
                {.kind = NormKind::batch, .uses_running_statistics = true});
}

TEST(CApiNorm, SoftmaxMatchesCpp) {
  Random random(1);
  const Dims shape{4, 5};
  const Tensor input = random.input(shape, DataType::f16);
  const Tensor gradient = random.input(shape, DataType::f32);
  const auto compare = [&](const treadle_softmax_spec& fields, const SoftmaxSpec& spec) {
    const Softmax softmax(spec);
    const Tensor output(shape), result(shape), our_output(shape), our_result(shape);
    softmax.forward(input.view(), output.view());
    softmax.backward(gradient.view(), output.view(), result.view());
    CTensors c;
    const auto handle = created(treadle_softmax_create, treadle_softmax_destroy, fields);
    EXPECT_OK(treadle_softmax_forward(handle.get(), c(input), c(our_output), nullptr));
    EXPECT_OK(
        treadle_softmax_backward(handle.get(), c(gradient), c(our_output), c(our_result), nullptr));
    EXPECT_TRUE(same_bits(our_output.values(), output.values()));
    EXPECT_TRUE(same_bits(our_result.values(), result.values()));
    std::size_t bytes = 0;
    EXPECT_OK(
        treadle_softmax_scratch_bytes(handle.get(), c(input), 3, TREADLE_PASS_BACKWARD, &bytes));
    EXPECT_EQ(bytes, softmax.scratch_bytes(shape, 3, Pass::backward));
  };
  const std::int64_t first = 0;
  compare({}, {});
  compare({.logarithm = 1, .axis = &first}, {.logarithm = true, .axis = 0});
}

TEST(CApiNorm, NamesTheBadArgument) {
  treadle_norm* norm = nullptr;
  const auto spec = sized<treadle_norm_spec>({.kind = 4});
  expect_refusal(treadle_norm_create(&spec, &norm), "kind is 4, expected a TREADLE_NORM");
  expect_refusal(treadle_norm_forward(nullptr, nullptr, nullptr), "norm is NULL");
  EXPECT_OK(treadle_norm_create(nullptr, &norm));
  expect_refusal(treadle_norm_backward(norm, nullptr, nullptr), "args is NULL");
  treadle_norm_destroy(norm);

  treadle_softmax* softmax = nullptr;
  const std::int64_t axis = std::int64_t{1} << 32;
  const auto far = sized<treadle_softmax_spec>({.axis = &axis});
  expect_refusal(treadle_softmax_create(&far, &softmax), "axis is 4294967296");
  EXPECT_OK(treadle_softmax_create(nullptr, &softmax));
  expect_refusal(treadle_softmax_forward(softmax, nullptr, nullptr, nullptr), "input is missing");
  treadle_softmax_destroy(softmax);
}

// Programs that are already built depend on these. A struct may only grow.
static_assert(offsetof(treadle_norm_spec, momentum) == 64);
static_assert(offsetof(treadle_norm_forward_args, running_variance) == 80);
static_assert(offsetof(treadle_norm_backward_args, accumulate) == 96);
static_assert(offsetof(treadle_softmax_spec, axis) == 24);

}  // namespace
}  // namespace treadle::test
