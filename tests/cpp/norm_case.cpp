#include "norm_case.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "base/fail.hpp"
#include "ops/norm/spec.hpp"
#include "support/calls.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

/// Which parameter and which statistic each element has.
class NormPlaces {
 public:
  NormPlaces(const NormSpec& spec, const Dims& shape)
      : elements(element_count(shape)),
        parameters(shape[runs_along_rows(spec) ? shape.rank() - 1 : 1]),
        statistics(element_count(Norm(spec).statistics_shape(shape))),
        count(statistics == 0 ? 0 : elements / statistics),
        pixels_(runs_along_rows(spec) || elements == 0 ? 1 : elements / shape[0] / parameters),
        is_batch_(spec.kind == NormKind::batch) {}

  Index parameter(Index element) const { return element / pixels_ % parameters; }
  Index statistic(Index element) const { return is_batch_ ? parameter(element) : element / count; }

  /// Of `term(element)`, for each statistic.
  template <class Term>
  Values means(const Term& term) const {
    Values sums(statistics);
    for (Index i = 0; i < elements; ++i) sums[statistic(i)] += term(i);
    for (double& sum : sums) sum /= static_cast<double>(larger(count, 1));
    return sums;
  }

  Index elements;
  Index parameters;
  Index statistics;
  Index count;  ///< The elements of each statistic.

 private:
  Index pixels_;
  bool is_batch_;
};

Values values_or(const Tensor& tensor, Index count, double otherwise) {
  return tensor.given() ? tensor.values() : Values(count, otherwise);
}

std::string describe_norm(const NormCase& c) {
  return join("kind ", static_cast<int>(c.spec.kind), ", groups ", c.spec.groups, ", ",
              c.spec.activation, ", input ", describe(c.input));
}

}  // namespace

Dims summable_shape(Random& random, int least_rank) {
  while (true) {
    const Index zeros[5] = {};
    Dims shape(std::span(zeros, random.between(least_rank, 5)));
    for (int axis = 0; axis < shape.rank(); ++axis) {
      shape[axis] = random.pick({Index{1}, random.between(2, 5), random.between(2, 20),
                                 random.between(15, 300), random.between(1, 5000)});
    }
    if (element_count(shape) > work_limit() / 200) continue;
    if (random.one_in(25)) shape[static_cast<int>(random.between(0, shape.rank() - 1))] = 0;
    return shape;
  }
}

Tensor values_around(double mean, Random& random, const Dims& shape, const Dims& strides) {
  Values values = random.values(element_count(shape));
  for (double& value : values) value += mean;
  return Tensor(shape, DataType::f32, strides).assign(values);
}

NormCase::NormCase(const NormSpec& norm_spec, const Tensor& given_input)
    : spec(norm_spec),
      input(given_input),
      output(input.shape(), DataType::f32, input.view().strides),
      inverse_deviation(Norm(spec).statistics_shape(input.shape())) {
  if (spec.kind != NormKind::rms) mean = Tensor(inverse_deviation.shape());
}

NormCase NormCase::drawn(Random& random, NormKind kind) {
  NormSpec spec{.kind = kind, .epsilon = random.pick({1e-5F, 0.1F})};
  const Dims shape = summable_shape(random, runs_along_rows(spec) ? 1 : 2);
  spec.activation = random.pick({Activation{}, Activation::relu(), random.activation()});
  spec.momentum = random.pick({0.1F, 1.0F});
  spec.uses_running_statistics = kind == NormKind::batch && random.one_in(4);
  if (kind == NormKind::group) {
    spec.groups = random.between(1, larger(shape[1], 1));
    while (shape[1] % spec.groups != 0) --spec.groups;
  }
  NormCase c(spec, Tensor(shape));
  const NormPlaces places(spec, shape);

  // Half the cases have only f32 tensors of one layout, which kernels take where they lie.
  const bool is_uniform = random.one_in(2);
  const Dims strides = random.output(shape, DataType::f32).view().strides;
  const auto written = [&] {
    return is_uniform ? Tensor(shape, DataType::f32, strides) : random.output(shape, random.type());
  };
  const auto read = [&] {
    return is_uniform ? values_around(0, random, shape, strides)
                      : random.input(shape, random.type());
  };
  const auto per_parameter = [&](double offset) {
    const Values values = plus(random.values(places.parameters), {offset});
    return random.output({places.parameters}, random.type()).assign(values);
  };
  c.input = read();
  c.output = written();
  c.output_gradient = read();
  if (!random.one_in(4)) c.weight = random.input({places.parameters}, random.type());
  if (!random.one_in(4)) c.bias = random.input({places.parameters}, random.type());
  if (random.one_in(3)) c.residual = read();
  if (c.residual.given() && !random.one_in(4)) c.residual_gradient = written();
  const bool activates = spec.activation.kind != Activation::Kind::none;
  if ((c.residual.given() && activates) || random.one_in(5)) c.preactivation = written();
  const auto statistic = [&] {
    const bool is_read_back = activates && !c.preactivation.given();
    return random.output(c.inverse_deviation.shape(), is_read_back ? DataType::f32 : random.type());
  };
  c.inverse_deviation = statistic();
  if (c.mean.given()) c.mean = statistic();
  if (spec.uses_running_statistics ||
      (kind == NormKind::batch && places.count != 1 && random.one_in(2))) {
    c.running_mean = per_parameter(0);
    c.running_variance = per_parameter(2);
  }
  if (!random.one_in(5)) c.input_gradient = written();
  c.accumulate = random.one_in(3);
  if (!random.one_in(3)) c.weight_gradient = per_parameter(0);
  if (!random.one_in(3)) c.bias_gradient = per_parameter(0);
  return c;
}

void NormCase::add_gradients(Random& random) {
  const Dims parameters{NormPlaces(spec, input.shape()).parameters};
  output_gradient = values_around(0, random, input.shape(), input.view().strides);
  weight = random.input(parameters, DataType::f32);
  bias = random.input(parameters, DataType::f32);
  input_gradient = Tensor(input.shape(), DataType::f32, input.view().strides);
  weight_gradient = Tensor(parameters);
  bias_gradient = Tensor(parameters);
}

NormExtras NormCase::extras() const {
  return {residual.view(),          preactivation.view(), mean.view(),
          inverse_deviation.view(), running_mean.view(),  running_variance.view()};
}

NormGradients NormCase::gradients() const {
  return {output_gradient.view(),
          input.view(),
          weight.view(),
          bias.view(),
          mean.view(),
          inverse_deviation.view(),
          preactivation.view(),
          input_gradient.view(),
          weight_gradient.view(),
          bias_gradient.view(),
          residual_gradient.view(),
          accumulate};
}

void NormCase::check_forward(Random& random) const {
  SCOPED_TRACE(describe_norm(*this));
  const NormPlaces places(spec, input.shape());
  const Values x = input.values();
  Values means = running_mean.values();
  Values variances = running_variance.values();
  Values new_means = means;
  Values new_variances = variances;
  if (!spec.uses_running_statistics) {
    means = places.means([&](Index i) { return spec.kind == NormKind::rms ? 0 : x[i]; });
    variances =
        places.means([&](Index i) { return std::pow(x[i] - means[places.statistic(i)], 2); });
    const auto count = static_cast<double>(places.count);
    for (std::size_t i = 0; count > 0 && i < new_means.size(); ++i) {
      new_means[i] += spec.momentum * (means[i] - new_means[i]);
      new_variances[i] += spec.momentum * (variances[i] * count / (count - 1) - new_variances[i]);
    }
  }
  Values scales = variances;
  for (double& scale : scales) scale = 1 / std::sqrt(scale + spec.epsilon);
  const Values weights = values_or(weight, places.parameters, 1);
  const Values biases = values_or(bias, places.parameters, 0);
  Values before = values_or(residual, places.elements, 0);
  Values after(places.elements);
  for (Index i = 0; i < places.elements; ++i) {
    const Index s = places.statistic(i);
    const Index p = places.parameter(i);
    before[i] += (x[i] - means[s]) * scales[s] * weights[p] + biases[p];
    after[i] = activate(spec.activation, before[i]);
  }

  const Norm norm(spec);
  run_on_scratch(
      random, [&](int workers) { return norm.scratch_bytes(input.shape(), workers); },
      [&](const Context& context) {
        norm.forward(input.view(), {weight.view(), bias.view()}, output.view(), context, extras());
      });
  // With an activation the mean is used as it is stored, and its last place counts.
  const bool rounds = spec.activation.kind != Activation::Kind::none && mean.given();
  const double rounding = rounds ? 0x1p-24 * largest_magnitude(means) * largest_magnitude(scales) *
                                       largest_magnitude(weights)
                                 : 0;
  const double typical = 1 + rounding / f32_accuracy;
  expect_result("output", output, after, DataType::f32, typical);
  expect_result("preactivation", preactivation, before, DataType::f32, typical);
  expect_result("mean", mean, means, DataType::f32, 1);
  expect_result("inverse_deviation", inverse_deviation, scales, DataType::f32, 0);
  expect_result("running_mean", running_mean, new_means, DataType::f32, 1);
  expect_result("running_variance", running_variance, new_variances, DataType::f32, 1);
}

void NormCase::check_backward(Random& random) const {
  SCOPED_TRACE(describe_norm(*this));
  const Norm norm(spec);
  const NormPlaces places(spec, input.shape());
  Values g = output_gradient.values();
  if (spec.activation.kind != Activation::Kind::none) {
    // At a corner of the activation, the forward pass's own bits decide.
    Tensor before = preactivation;
    if (!before.given()) {
      before = Tensor(input.shape(), DataType::f32);
      NormExtras again = extras();
      again.preactivation = before.view();
      norm.forward(input.view(), {weight.view(), bias.view()}, output.view(), {}, again);
    }
    const Values values = before.values();
    for (Index i = 0; i < places.elements; ++i) g[i] *= slope(spec.activation, values[i]);
  }
  const Values means = values_or(mean, places.statistics, 0);
  const Values scales = inverse_deviation.values();
  const Values weights = values_or(weight, places.parameters, 1);
  const Values zeros(places.parameters);
  Values weight_sums = accumulate && weight_gradient.given() ? weight_gradient.values() : zeros;
  Values bias_sums = accumulate && bias_gradient.given() ? bias_gradient.values() : zeros;
  Values normal = input.values();
  Values result(places.elements);
  for (Index i = 0; i < places.elements; ++i) {
    normal[i] = (normal[i] - means[places.statistic(i)]) * scales[places.statistic(i)];
    weight_sums[places.parameter(i)] += g[i] * normal[i];
    bias_sums[places.parameter(i)] += g[i];
    result[i] = g[i] * weights[places.parameter(i)];
  }
  const Values shifts = places.means([&](Index i) { return mean.given() ? result[i] : 0; });
  const Values slopes = places.means([&](Index i) { return result[i] * normal[i]; });
  for (Index i = 0; i < places.elements; ++i) {
    const Index s = places.statistic(i);
    if (!spec.uses_running_statistics) result[i] -= shifts[s] + normal[i] * slopes[s];
    result[i] *= scales[s];
  }

  run_on_scratch(
      random,
      [&](int workers) { return norm.scratch_bytes(input.shape(), workers, Pass::backward); },
      [&](const Context& context) { norm.backward(gradients(), context); });
  const double typical_sum = root(places.elements / larger(places.parameters, 1));
  expect_result("input_gradient", input_gradient, result, DataType::f32, largest_magnitude(scales));
  expect_result("weight_gradient", weight_gradient, weight_sums, DataType::f32, typical_sum);
  expect_result("bias_gradient", bias_gradient, bias_sums, DataType::f32, typical_sum);
  expect_result("residual_gradient", residual_gradient, g, DataType::f32, 1);
}

}  // namespace treadle::test
