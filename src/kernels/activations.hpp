// Each activation beside its slope, and the kernels that apply them.
#pragma once

#include "kernels/access.hpp"
#include "kernels/functions.hpp"

namespace treadle::kernels {

template <class Isa, Activation::Kind Kind>
struct Activate {
  using Vec = typename Isa::Vec;
  using F = Functions<Isa>;
  using enum Activation::Kind;

  // The tanh form of GELU is x * sigmoid(x * (linear + cubic * x^2)).
  static constexpr float linear = 1.59576912F;
  static constexpr float cubic = linear * 0.044715F;

  Vec min;
  Vec max;
  Vec leak;

  /// ReLU and clamps are applied as `Bounds`.
  TREADLE_INLINE Vec value(Vec x) const {
    if constexpr (Kind == gelu) return x * F::normal_cdf(x, F::normal(x).tail);
    if constexpr (Kind == gelu_tanh) return F::gated(x, x * F::polynomial(x * x, cubic, linear));
    if constexpr (Kind == silu) return F::gated(x, x);
    if constexpr (Kind == tanh) return F::tanh(x);
    if constexpr (Kind == leaky_relu) return x > 0 ? x : x * leak;
    if constexpr (Kind == hardswish) return x * ramp(x);
    if constexpr (Kind == hardsigmoid) return ramp(x);
    return F::sigmoid(x);
  }

  TREADLE_INLINE static Vec ramp(Vec x) {
    return Isa::at_most(Isa::at_least(x + 3, Vec{}), Isa::splat(6)) * (1.0F / 6);
  }

  /// Corners and NaN inputs are as in PyTorch. A flat part gives zero, whatever the output's
  /// gradient.
  TREADLE_INLINE Vec gradient(Vec x, Vec output_gradient) const {
    if constexpr (Kind == none) return output_gradient;
    if constexpr (Kind == relu) return x <= 0 ? Vec{} : output_gradient;
    if constexpr (Kind == clamp) return ((x > min) & (x < max)) ? output_gradient : Vec{};
    if constexpr (Kind == leaky_relu) return x > 0 ? output_gradient : output_gradient * leak;
    if constexpr (Kind == hardswish) {
      const Vec rise = Isa::fma(x, Isa::splat(1.0F / 3), Isa::splat(0.5F));
      return x <= -3 ? Vec{} : output_gradient * (x >= 3 ? Isa::splat(1) : rise);
    }
    if constexpr (Kind == hardsigmoid) return F::abs(x) < 3 ? output_gradient * (1.0F / 6) : Vec{};
    return output_gradient * slope(x);
  }

  TREADLE_INLINE static Vec slope(Vec x) {
    if constexpr (Kind == gelu) {
      const auto [bell, tail] = F::normal(x);
      return Isa::fma(x * (0.398942280F / F::scaled_one), bell, F::normal_cdf(x, tail));
    }
    if constexpr (Kind == gelu_tanh) {
      // The slope is 0 or 1 long before 100, and past that the cube could overflow.
      x = Isa::at_most(Isa::at_least(x, Isa::splat(-100)), Isa::splat(100));
      const Vec inner = x * F::polynomial(x * x, cubic, linear);
      const Vec inner_slope = F::polynomial(x * x, 3 * cubic, linear);
      return Isa::fma(x * inner_slope, F::sigmoid_slope(inner), F::sigmoid(inner));
    }
    if constexpr (Kind == silu) return Isa::fma(x, F::sigmoid_slope(x), F::sigmoid(x));
    if constexpr (Kind == tanh) return 4 * F::sigmoid_slope(x + x);
    return F::sigmoid_slope(x);
  }
};

/// Calls `body` with the `Activate` of a run-time activation.
template <class Isa, int Kind = 0, class Body>
TREADLE_INLINE void with_activation(const Activation& activation, const Body& body) {
  constexpr auto kind = static_cast<Activation::Kind>(Kind);
  if (activation.kind == kind) {
    body(Activate<Isa, kind>{Isa::splat(activation.min), Isa::splat(activation.max),
                             Isa::splat(activation.slope)});
  } else if constexpr (kind != last_activation) {
    with_activation<Isa, Kind + 1>(activation, body);
  }
}

template <class Isa>
void activate(const ActivationBlock& given) {
  const ActivationBlock block = given;
  constexpr int first_beyond_bounds = static_cast<int>(Activation::Kind::gelu);
  with_activation<Isa, first_beyond_bounds>(
      block.activation, [&](const auto function) TREADLE_LAMBDA {
        for (Index row = 0; row < block.rows; ++row) {
          const float* values = block.values.floats() + row * block.values.row_stride;
          float* output = block.output.floats() + row * block.output.row_stride;
          for_each_vector<Isa>(block.columns, [&](Index column, Index count) TREADLE_LAMBDA {
            store<Isa>(output + column, function.value(load<Isa>(values + column, count)), count);
          });
        }
      });
}

template <class Isa>
void activation_gradient(const ActivationGradient& given) {
  const ActivationGradient block = given;
  const bool is_plain = block.output_gradient.has_f32_rows() &&
                        block.preactivation.has_f32_rows() && block.result.has_f32_rows();
  const Index plain_columns = is_plain ? round_down(block.columns, Isa::lanes) : 0;
  with_activation<Isa>(block.activation, [&](const auto function) TREADLE_LAMBDA {
    for (Index row = 0; row < block.rows; ++row) {
      const std::byte* gradients = block.output_gradient.at(row, 0);
      const std::byte* inputs = block.preactivation.at(row, 0);
      std::byte* results = block.result.at(row, 0);
      for (Index at = 0; at < plain_columns * 4; at += Isa::lanes * 4) {
        store<Isa>(results + at,
                   function.gradient(load<Isa>(inputs + at), load<Isa>(gradients + at)));
      }
      const Row<Isa> output_gradient(block.output_gradient, row);
      const Row<Isa> preactivation(block.preactivation, row);
      const Row<Isa> result(block.result, row);
      for (Index column = plain_columns; column < block.columns; column += Isa::lanes) {
        const Index count = block.columns - column;
        const typename Isa::Vec x = preactivation.load(column, count);
        result.store(column, function.gradient(x, output_gradient.load(column, count)), count);
      }
    }
  });
}

}  // namespace treadle::kernels
