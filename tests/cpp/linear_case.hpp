// One layer with its tensors, and what the reference says that each pass should give.
#pragma once

#include <array>
#include <string>

#include "backward_pass.hpp"
#include "support/random.hpp"
#include "support/tensor.hpp"
#include "treadle/linear.hpp"

namespace treadle::test {

/// A layer's weights in either form.
enum class Form : bool { plain, packed };

/// All tensors are matrices. The values are drawn so that each sum has a deviation of about 1.
struct LinearCase {
  /// Random types, arithmetic, activation, strides and optional tensors.
  LinearCase(Random& random, const ProductShape& shape);
  /// Dense, in the spec's types, with a bias and no residual.
  LinearCase(Random& random, const LinearSpec& layer, Index row_count);

  Dims output_shape() const { return {rows, spec.out_features}; }
  std::string description() const;

  void forward(Form form, const TensorView& output, const Context& context = {},
               const TensorView& preactivation = {}) const;
  /// Into a new dense tensor.
  Values forward(Form form, const Context& context = {}) const;

  Values expected_preactivation() const;
  /// Either tensor may be absent.
  void expect_forward(const Tensor& output, const Tensor& preactivation = {}) const;

  LinearSpec spec;
  Index rows;
  Tensor input;
  Tensor weight;
  Tensor bias;
  Tensor residual;
};

/// A backward pass of a layer, in random types and strides.
struct BackwardCase : BackwardPass<Linear, LinearCase> {
  /// `wanted` is a set of `Wanted`.
  BackwardCase(Random& random, LinearCase forward_case, Index wanted, bool accumulating);

  void expect_gradients() const;
};

/// Each arithmetic, in the types that it is usually given.
std::array<LinearSpec, 5> usual_specs(Index in_features, Index out_features);

}  // namespace treadle::test
