// Both passes of a norm on random tensors, and their definitions in f64.
#pragma once

#include "support/random.hpp"
#include "treadle/norm.hpp"

namespace treadle::test {

/// Long and short axes, now and then with an empty one.
Dims summable_shape(Random& random, int least_rank);

/// Of f32, with a deviation of 1.
Tensor values_around(double mean, Random& random, const Dims& shape, const Dims& strides);

struct NormCase {
  /// Just an output and the statistics, all f32. The output has the input's strides.
  NormCase(const NormSpec& norm_spec, const Tensor& given_input);
  /// Any spec of that kind, with any of the optional tensors, types and layouts.
  static NormCase drawn(Random& random, NormKind kind);

  /// Adds the output's gradient, the weight and the bias, and their gradients and the input's.
  void add_gradients(Random& random);

  NormExtras extras() const;
  NormGradients gradients() const;

  /// Each runs on guarded scratch of the promised size, and must allocate nothing.
  void check_forward(Random& random) const;
  void check_backward(Random& random) const;

  NormSpec spec;
  Tensor input, weight, bias, residual, running_mean, running_variance;
  Tensor output, preactivation, mean, inverse_deviation;
  Tensor output_gradient, input_gradient, weight_gradient, bias_gradient, residual_gradient;
  bool accumulate = false;
};

}  // namespace treadle::test
