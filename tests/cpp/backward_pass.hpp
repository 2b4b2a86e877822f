// What the backward cases of Linear and Conv share.
#pragma once

#include <string>
#include <utility>

#include "support/compare.hpp"
#include "support/random.hpp"
#include "support/reference.hpp"
#include "support/tensor.hpp"
#include "treadle/context.hpp"
#include "treadle/layer_tensors.hpp"

namespace treadle::test {

template <class Operator, class Layer>
struct BackwardPass {
  enum Wanted : unsigned char {
    of_input = 1,
    of_weight = 2,
    of_bias = 4,
    of_residual = 8,
    all = 15
  };

  BackwardPass(Layer forward_case, bool accumulating)
      : layer(std::move(forward_case)), accumulate(accumulating) {}

  std::string description() const {
    return layer.description() + ", output gradient " + describe(output_gradient) +
           ", preactivation " + describe(preactivation) + (accumulate ? ", accumulating" : "");
  }

  /// Holds only the tensors that the wanted gradients need.
  Gradients tensors() const {
    return {.output_gradient = output_gradient.view(),
            .input = weight_gradient.given() ? layer.input.view() : TensorView(),
            .weight = input_gradient.given() ? layer.weight.view() : TensorView(),
            .preactivation = preactivation.view(),
            .input_gradient = input_gradient.view(),
            .weight_gradient = weight_gradient.view(),
            .bias_gradient = bias_gradient.view(),
            .residual_gradient = residual_gradient.view(),
            .accumulate = accumulate};
  }

  /// Runs from the same start each time.
  void run(const Context& context = {}) {
    for (Tensor* result : {&input_gradient, &weight_gradient, &bias_gradient, &residual_gradient}) {
      if (result->given()) result->erase();
    }
    if (!old_weight_gradient.empty()) weight_gradient.assign(old_weight_gradient);
    if (!old_bias_gradient.empty()) bias_gradient.assign(old_bias_gradient);
    Operator(layer.spec).backward(tensors(), context);
  }

  /// All the gradients, end to end.
  Values results() const {
    Values joined;
    for (const Tensor* result :
         {&input_gradient, &weight_gradient, &bias_gradient, &residual_gradient}) {
      const Values values = result->values();
      joined.insert(joined.end(), values.begin(), values.end());
    }
    return joined;
  }

  /// Draws what the gradients of the weight and the bias hold before the pass adds to them.
  void draw_old_gradients(Random& random) {
    const auto old_values = [&](const Tensor& gradient) {
      if (!accumulate || !gradient.given()) return Values();
      return rounded(random.values(element_count(gradient.shape())), gradient.type());
    };
    old_weight_gradient = old_values(weight_gradient);
    old_bias_gradient = old_values(bias_gradient);
  }

  Values expected_preactivation_gradient() const {
    Values gradient = output_gradient.values();
    const Values before = preactivation.values();
    for (std::size_t i = 0; i < before.size(); ++i) {
      gradient[i] *= slope(layer.spec.activation, before[i]);
    }
    return gradient;
  }

  Layer layer;
  bool accumulate;
  Tensor output_gradient;
  Tensor preactivation;
  Tensor input_gradient;
  Tensor weight_gradient;
  Tensor bias_gradient;
  Tensor residual_gradient;
  Values old_weight_gradient;
  Values old_bias_gradient;
};

}  // namespace treadle::test
