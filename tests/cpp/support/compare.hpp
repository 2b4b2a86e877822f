#pragma once

#include <gtest/gtest.h>

#include <string>

#include "support/tensor.hpp"
#include "treadle/options.hpp"

namespace treadle::test {

inline constexpr double f32_accuracy = 1e-5;
inline constexpr double bf16_accuracy = 1e-2;
inline constexpr double f16_accuracy = 2e-3;

/// Whether this arithmetic is free to round on the table in use.
bool may_round(Math math);
/// The type that this arithmetic rounds to, or may.
DataType rounding_in(Math math);
/// For a result of this type, to which a `rounding` that the reference lacks may have led.
double accuracy(DataType type, DataType rounding = DataType::f32);

double largest_magnitude(const Values& values);

/// Measures the largest error over the largest magnitude of `expected`. The few elements of a tiny
/// result may all cancel to nearly zero, so that magnitude is taken to be at least `typical`.
/// NaN and infinity must match.
testing::AssertionResult is_close(const Values& actual, const Values& expected, double tolerance,
                                  double typical = 0);
testing::AssertionResult same_values(const Values& actual, const Values& expected);
/// No NaN passes, since two results that were never written would agree.
testing::AssertionResult same_bits(const Values& actual, const Values& expected);

/// For the trace of a failure, such as "bf16[2,3]/[3,1]": type, shape and strides.
std::string describe(const Tensor& tensor);

/// The typical size of a sum of this many terms of size 1.
double root(Index count);
/// If `result` is given, it is close to `expected`, and nothing beside it was written.
void expect_result(const char* name, const Tensor& result, const Values& expected,
                   DataType rounding, double typical);

}  // namespace treadle::test
