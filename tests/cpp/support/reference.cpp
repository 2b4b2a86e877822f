#include "support/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/types.hpp"

namespace treadle::test {
namespace {

using Kind = Activation::Kind;

constexpr double sqrt_2_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double ramp(double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }
double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
/// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the left tail.
double tanh_cdf(double x) { return sigmoid(2 * sqrt_2_over_pi * (x + gelu_cubic * x * x * x)); }

}  // namespace

double activate(const Activation& activation, double x) {
  switch (activation.kind) {
    case Kind::none:
      break;
    case Kind::relu:
      return x < 0 ? 0 : x;
    case Kind::clamp:
      return std::clamp<double>(x, activation.min, activation.max);
    case Kind::gelu:
      return x * normal_cdf(x);
    case Kind::gelu_tanh:
      return x * tanh_cdf(x);
    case Kind::silu:
      return x * sigmoid(x);
    case Kind::tanh:
      return std::tanh(x);
    case Kind::sigmoid:
      return sigmoid(x);
    case Kind::leaky_relu:
      return x > 0 ? x : x * activation.slope;
    case Kind::hardswish:
      return x * ramp(x);
    case Kind::hardsigmoid:
      return ramp(x);
  }
  return x;
}

double slope(const Activation& activation, double x) {
  switch (activation.kind) {
    case Kind::none:
      break;
    case Kind::relu:
      return x > 0 ? 1 : 0;
    case Kind::clamp:
      return x > activation.min && x < activation.max ? 1 : 0;
    case Kind::gelu:
      return normal_cdf(x) + x * std::exp(-x * x / 2) * sqrt_2_over_pi / 2;
    case Kind::gelu_tanh:
      return tanh_cdf(x) *
             (1 + x * tanh_cdf(-x) * 2 * sqrt_2_over_pi * (1 + 3 * gelu_cubic * x * x));
    case Kind::silu:
      return sigmoid(x) * (1 + x * sigmoid(-x));
    case Kind::tanh:
      return 4 * sigmoid(2 * x) * sigmoid(-2 * x);
    case Kind::sigmoid:
      return sigmoid(x) * sigmoid(-x);
    case Kind::leaky_relu:
      return x > 0 ? 1 : activation.slope;
    case Kind::hardswish:
      return ramp(x) + x * slope(Activation::hardsigmoid(), x);
    case Kind::hardsigmoid:
      return std::abs(x) < 3 ? 1.0 / 6 : 0;
  }
  return 1;
}

Values plus(Values sums, const Values& terms) {
  if (terms.empty()) return sums;
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i % terms.size()];
  return sums;
}

Values multiply(const Values& left, const Values& right, Index rows, Index depth, Index columns) {
  Values product(rows * columns);
  for (Index m = 0; m < rows; ++m) {
    for (Index k = 0; k < depth; ++k) {
      const double value = left[m * depth + k];
      for (Index n = 0; n < columns; ++n)
        product[m * columns + n] += value * right[k * columns + n];
    }
  }
  return product;
}

Values transpose(const Values& matrix, Index rows, Index columns) {
  Values result(matrix.size());
  for (Index m = 0; m < rows; ++m) {
    for (Index n = 0; n < columns; ++n) result[n * rows + m] = matrix[m * columns + n];
  }
  return result;
}

Values rounded(Values values, DataType type) {
  for (double& value : values) {
    const auto single = static_cast<float>(value);
    value = type == DataType::f32    ? single
            : type == DataType::bf16 ? BFloat16::from_float(single).to_float()
                                     : Float16::from_float(single).to_float();
  }
  return values;
}

Values factor(const Tensor& tensor, Math math) {
  return rounded(tensor.values(), rounding_of(math));
}

}  // namespace treadle::test
