#include "support/compare.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <sstream>

#include "base/types.hpp"
#include "treadle/runtime.hpp"

namespace treadle::test {
namespace {

template <class Match>
testing::AssertionResult all_match(const Values& actual, const Values& expected, Match match) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  const auto [got, wanted] = std::ranges::mismatch(actual, expected, match);
  if (got == actual.end()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "element " << got - actual.begin() << " of "
                                     << actual.size() << " is " << *got << ", not " << *wanted;
}

std::string describe(const Dims& dims) {
  std::ostringstream text;
  for (int axis = 0; axis < dims.rank(); ++axis) text << (axis == 0 ? '[' : ',') << dims[axis];
  text << ']';
  return text.str();
}

}  // namespace

bool may_round(Math math) {
  return math == Math::fast && (isa().ends_with("_bf16") || isa() == "amx");
}

DataType rounding_in(Math math) { return may_round(math) ? DataType::bf16 : rounding_of(math); }

double accuracy(DataType type, DataType rounding) {
  if (type == DataType::bf16 || rounding == DataType::bf16) return bf16_accuracy;
  return type == DataType::f16 || rounding == DataType::f16 ? f16_accuracy : f32_accuracy;
}

double largest_magnitude(const Values& values) {
  double largest = 0;
  for (const double value : values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

testing::AssertionResult is_close(const Values& actual, const Values& expected, double tolerance,
                                  double typical) {
  const double allowed = tolerance * std::max(largest_magnitude(expected), typical);
  return all_match(actual, expected,
                   [allowed](double got, double wanted) {
                     return std::abs(got - wanted) <= allowed || got == wanted ||
                            (std::isnan(got) && std::isnan(wanted));
                   })
         << " within " << allowed;
}

testing::AssertionResult same_values(const Values& actual, const Values& expected) {
  return is_close(actual, expected, 0);
}

testing::AssertionResult same_bits(const Values& actual, const Values& expected) {
  return all_match(actual, expected, [](double got, double wanted) {
    return !std::isnan(got) &&
           std::bit_cast<std::uint64_t>(got) == std::bit_cast<std::uint64_t>(wanted);
  });
}

std::string describe(const Tensor& tensor) {
  if (!tensor.given()) return "none";
  return traits_of(tensor.type()).name + describe(tensor.shape()) + '/' +
         describe(tensor.view().strides);
}

double root(Index count) { return std::sqrt(static_cast<double>(std::max<Index>(count, 1))); }

void expect_result(const char* name, const Tensor& result, const Values& expected,
                   DataType rounding, double typical) {
  if (!result.given()) return;
  EXPECT_TRUE(is_close(result.values(), expected, accuracy(result.type(), rounding), typical))
      << name << ' ' << describe(result);
  EXPECT_TRUE(result.written_exactly()) << name << ' ' << describe(result);
}

}  // namespace treadle::test
