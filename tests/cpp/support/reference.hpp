// The definitions, in f64 and as plainly as they can be written.
#pragma once

#include <array>
#include <limits>

#include "support/tensor.hpp"
#include "treadle/options.hpp"

namespace treadle::test {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// No bf16 or f16 equals a bound of the clamp, where its slope is a matter of convention.
inline constexpr std::array activations = {Activation{},
                                           Activation::relu(),
                                           Activation::clamp(-0.7F, 1.3F),
                                           Activation::gelu(),
                                           Activation::gelu_tanh(),
                                           Activation::silu(),
                                           Activation::tanh(),
                                           Activation::sigmoid(),
                                           Activation::leaky_relu(0.2F),
                                           Activation::hardswish(),
                                           Activation::hardsigmoid()};

double activate(const Activation& activation, double x);
double slope(const Activation& activation, double x);

/// Adds `terms`, if there are any, and repeats them if they are a single row.
Values plus(Values sums, const Values& terms);
/// [rows, depth] times [depth, columns].
Values multiply(const Values& left, const Values& right, Index rows, Index depth, Index columns);
Values transpose(const Values& matrix, Index rows, Index columns);

/// The values that a tensor of this type would hold.
Values rounded(Values values, DataType type);
/// The values that this arithmetic is bound to multiply.
Values factor(const Tensor& tensor, Math math);

}  // namespace treadle::test
