#include <cmath>
#include <limits>

#include "onnx/operators/convolution.hpp"
#include "onnx/operators/integer_layers.hpp"

namespace treadle::onnx {
namespace {

using F = ScalarFunction;
constexpr float infinity = std::numeric_limits<float>::infinity();

template <F Function>
Expr unary(Call& c) {
  const bool is_whole = is_integer(c[0].type()) && Function >= F::floor && Function <= F::round;
  return is_whole ? c[0] : apply(Function, {c[0]});
}

template <F Function>
Expr binary(Call& c) {
  return apply(Function, {c[0], c[1]});
}
template <F Function>
Expr arithmetic(Call& c) {
  for (const std::size_t place : {0, 1}) {
    if (Expr layer = folded_into_integer_layer(c, place, Function, c[1 - place])) return layer;
  }
  const Expr conv = folded_into_conv(c, Function);
  return conv ? conv : binary<Function>(c);
}
template <F Function>
Expr swapped(Call& c) {
  return apply(Function, {c[1], c[0]});
}

template <F Function>
Expr variadic(Call& c) {
  Expr result = c[0];
  for (const Expr& next : std::span(c.inputs()).subspan(1))
    result = apply(Function, {result, next});
  return result;
}

template <Activation::Kind Kind>
Expr activation(Call& c) {
  return activate(c[0], {Kind});
}

Expr zero_like(const Expr& x) { return number_like(x, 0); }
Expr if_negative(const Expr& x, const Expr& then, const Expr& otherwise) {
  return where_less(x, zero_like(x), then, otherwise);
}

/// Near 0, exp(x) - 1 loses its digits. This quotient of tanh keeps them, on the vector kernels.
Expr expm1_of_negative(const Expr& x) {
  const Expr half = apply(F::tanh, {minimum(x, zero_like(x)) * 0.5});
  return half * 2 / (number_like(x, 1) - half);
}

Expr softplus(const Expr& x) {
  // log(1 + e) is near e - e^2 / 2 + e^3 / 3 where the sum would lose e's digits.
  const Expr e = exp(-abs(x));
  const Expr rest =
      !is_float(x.type())
          ? apply(F::log1p, {e})
          : where_less(e, number_like(e, 0.01), e * (e * (e * (1.0 / 3) - 0.5) + 1), log(e + 1));
  return maximum(x, zero_like(x)) + rest;
}

Expr gelu_of(const Call& c, const Expr& x) {
  return activate(
      x, c.string("approximate", "none") == "tanh" ? Activation::gelu_tanh() : Activation::gelu());
}

Expr clip(Call& c) {
  const Expr& x = c[0];
  const auto bound = [&](std::string_view name, std::size_t index) {
    return c.has(name) ? number_like(x, c.real(name)) : c.optional(index);
  };
  const Expr low = bound("min", 1);
  const Expr high = bound("max", 2);
  const std::optional<double> least = low ? uniform_value(low) : -infinity;
  const std::optional<double> greatest = high ? uniform_value(high) : infinity;
  if (is_float(x.type()) && least && greatest && *least <= *greatest) {
    return activate(x,
                    Activation::clamp(static_cast<float>(*least), static_cast<float>(*greatest)));
  }
  const Expr raised = low ? maximum(x, reshape(low, {})) : x;
  return high ? minimum(raised, reshape(high, {})) : raised;
}

Expr pow(Call& c) {
  const std::optional<double> exponent = uniform_value(c[1]);
  if (!exponent || is_integer(c[0].type())) return apply(F::power, {c[0], c[1]});
  return expand(power(c[0], *exponent), broadcast(c[0].shape(), c[1].shape()));
}

Expr is_inf(Call& c) {
  const auto is = [&](std::string_view name, double value) {
    const double unequal_to_all = std::numeric_limits<double>::quiet_NaN();
    return equal(c[0], number_like(c[0], c.integer(name, 1) != 0 ? value : unequal_to_all));
  };
  return apply(F::bit_or, {is("detect_positive", infinity), is("detect_negative", -infinity)});
}

Expr dropout(Call& c) {
  if (const Expr training = c.optional(2); training && uniform_value(training) != 0)
    refuse("training is not supported");
  c.set(1, expand(number(c.builder(), 1, c.opset() < 10 ? c[0].type() : DataType::boolean),
                  c[0].shape()));
  return c[0];
}

Expr shrink(Call& c) {
  const Expr x = cast(c[0], is_integer(c[0].type()) ? DataType::f64 : c[0].type());
  const double bias = c.real("bias", 0);
  const Expr limit = number_like(x, c.real("lambd", 0.5F));
  return cast(where_less(x, -limit, x + bias, where_less(limit, x, x - bias, zero_like(x))),
              c[0].type());
}

template <bool IsNormal, bool IsLike>
Expr random(Call& c) {
  const std::vector<Index> given = c.integers("shape");
  const Ints shape = IsLike ? c[0].shape() : Ints(given.begin(), given.end());
  const std::optional<std::uint64_t> seed =
      c.has("seed") ? std::optional<std::uint64_t>(std::bit_cast<std::uint32_t>(c.real("seed")))
                    : std::nullopt;
  const Expr values = reshape(
      c.builder().add(RandomSpec{IsNormal, seed}, {}, {DataType::f32, {product(shape)}}), shape);
  const double offset = c.real(IsNormal ? "mean" : "low", 0);
  const double scale = IsNormal ? c.real("scale", 1) : c.real("high", 1) - offset;
  return cast(values * scale + offset, c.type("dtype", IsLike ? c[0].type() : DataType::f32));
}

using K = Activation::Kind;

constexpr Operator elementwise_table[] = {
    {"Abs", unary<F::abs>},
    {"Acos", unary<F::acos>},
    {"Acosh", unary<F::acosh>},
    {"Asin", unary<F::asin>},
    {"Asinh", unary<F::asinh>},
    {"Atan", unary<F::atan>},
    {"Atanh", unary<F::atanh>},
    {"BitwiseNot", unary<F::bit_not>},
    {"Ceil", unary<F::ceil>},
    {"Cos", unary<F::cos>},
    {"Cosh", unary<F::cosh>},
    {"Erf", unary<F::erf>},
    {"Exp", unary<F::exp>},
    {"Expm1", unary<F::expm1>},
    {"Floor", unary<F::floor>},
    {"Log", unary<F::log>},
    {"Log1p", unary<F::log1p>},
    {"Neg", unary<F::negate>},
    {"Round", unary<F::round>},
    {"Sign", unary<F::sign>},
    {"Sin", unary<F::sin>},
    {"Sinh", unary<F::sinh>},
    {"Sqrt", unary<F::sqrt>},
    {"Tan", unary<F::tan>},
    {"Tanh", unary<F::tanh>},
    {"Not", [](Call& c) { return logical_not(c[0]); }},
    {"Reciprocal", [](Call& c) { return number_like(c[0], 1) / c[0]; }},
    {"IsNaN", unary<F::is_nan>},
    {"IsInf", is_inf, "detect_negative detect_positive"},

    {"Add", arithmetic<F::add>},
    {"Sub", arithmetic<F::subtract>},
    {"Mul", arithmetic<F::multiply>},
    {"Div", arithmetic<F::divide>},
    {"And", binary<F::bit_and>},
    {"Or", binary<F::bit_or>},
    {"Xor", binary<F::bit_xor>},
    {"BitwiseAnd", binary<F::bit_and>},
    {"BitwiseOr", binary<F::bit_or>},
    {"BitwiseXor", binary<F::bit_xor>},
    {"Equal", binary<F::equal>},
    {"Less", binary<F::less>},
    {"LessOrEqual", binary<F::less_equal>},
    {"Greater", swapped<F::less>},
    {"GreaterOrEqual", swapped<F::less_equal>},
    {"Pow", pow},
    {"Mod",
     [](Call& c) {
       return apply(c.integer("fmod", 0) != 0 ? F::truncated_remainder : F::remainder,
                    {c[0], c[1]});
     },
     "fmod"},
    {"BitShift",
     [](Call& c) {
       return apply(c.string("direction") == "LEFT" ? F::shift_left : F::shift_right, {c[0], c[1]});
     },
     "direction=LEFT|RIGHT"},
    {"Max", variadic<F::maximum>},
    {"Min", variadic<F::minimum>},
    {"Sum", variadic<F::add>},
    {"Mean", [](Call& c) { return variadic<F::add>(c) / double(c.inputs().size()); }},
    {"Where", [](Call& c) { return where(c[0], c[1], c[2]); }},
    {"Clip", clip, "max min"},

    {"Relu", activation<K::relu>},
    {"Sigmoid", activation<K::sigmoid>},
    {"Gelu", [](Call& c) { return gelu_of(c, c[0]); }, "approximate=none|tanh"},
    {"GeGLU", [](Call& c) { return gelu_of(c, c[0]) * c[1]; }, "approximate=none|tanh"},
    {"Swish", [](Call& c) { return swish(c[0], c.real("alpha", 1)); }, "alpha"},
    {"SwiGLU", [](Call& c) { return swish(c[0], c.real("alpha", 1)) * c[1]; }, "alpha"},
    {"LeakyRelu", [](Call& c) { return leaky_relu(c[0], c.real("alpha", 0.01F)); }, "alpha"},
    {"PRelu", [](Call& c) { return if_negative(c[0], c[0] * c[1], c[0]); }},
    {"Elu",
     [](Call& c) { return if_negative(c[0], expm1_of_negative(c[0]) * c.real("alpha", 1), c[0]); },
     "alpha"},
    {"Celu",
     [](Call& c) {
       const double alpha = c.real("alpha", 1);
       return if_negative(c[0], apply(F::expm1, {c[0] / alpha}) * alpha, c[0]);
     },
     "alpha"},
    {"Selu",
     [](Call& c) {
       return if_negative(c[0], expm1_of_negative(c[0]) * c.real("alpha", 1.67326319F), c[0]) *
              c.real("gamma", 1.05070102F);
     },
     "alpha gamma"},
    {"ThresholdedRelu",
     [](Call& c) {
       return where_less(number_like(c[0], c.real("alpha", 1)), c[0], c[0], zero_like(c[0]));
     },
     "alpha"},
    {"HardSigmoid",
     [](Call& c) { return hard_sigmoid(c[0], c.real("alpha", 0.2F), c.real("beta", 0.5F)); },
     "alpha beta"},
    {"HardSwish", [](Call& c) { return c[0] * hard_sigmoid(c[0], 1.0 / 6, 0.5); }},
    {"Softplus", [](Call& c) { return softplus(c[0]); }},
    {"Softsign", [](Call& c) { return c[0] / (abs(c[0]) + 1); }},
    {"Mish", [](Call& c) { return c[0] * apply(F::tanh, {softplus(c[0])}); }},
    {"Shrink", shrink, "bias lambd"},

    {"Identity", [](Call& c) { return c[0]; }},
    {"Dropout", dropout, "ratio seed"},
    {"Cast", [](Call& c) { return cast(c[0], c.type("to")); }, "round_mode saturate to=TYPE"},
    {"CastLike", [](Call& c) { return cast(c[0], c[1].type()); }, "round_mode saturate"},
    {"RandomNormal", random<true, false>, "dtype=TYPE mean scale seed shape"},
    {"RandomNormalLike", random<true, true>, "dtype=TYPE mean scale seed"},
    {"RandomUniform", random<false, false>, "dtype=TYPE high low seed shape"},
    {"RandomUniformLike", random<false, true>, "dtype=TYPE high low seed"},
};

}  // namespace

Operators elementwise_operators() { return elementwise_table; }

}  // namespace treadle::onnx
