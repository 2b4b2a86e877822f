// The operators for values of every type. They compute one element at a time, in 64 bits.
#pragma once

#include <cstdint>
#include <optional>

namespace treadle {

enum class ScalarFunction : std::uint8_t {
  // Of one argument.
  copy,  ///< With any conversion. A fraction is cut off, and an integer wraps around.
  negate,
  abs,
  sign,
  bit_not,
  is_nan,  ///< With a boolean result.
  // Of one, and only in floating point.
  floor,
  ceil,
  round,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  erf,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  // Of two.
  add,
  subtract,
  multiply,
  divide,               ///< Integers round towards zero, and give 0 for a divisor of 0.
  remainder,            ///< With the sign of the divisor.
  truncated_remainder,  ///< With that of the dividend.
  power,
  maximum,  ///< Both pass NaN on.
  minimum,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  /// An index and the size of its axis. A negative one counts from the end, and one outside is an
  /// error.
  checked_index,
  // Of two, with a boolean result.
  equal,
  less,
  less_equal,
  // Of three.
  select,  ///< The second where the first is true, and else the third.
};

constexpr int argument_count(ScalarFunction function) {
  return function < ScalarFunction::add ? 1 : function < ScalarFunction::select ? 2 : 3;
}
constexpr bool compares(ScalarFunction function) {
  return function == ScalarFunction::is_nan ||
         (function >= ScalarFunction::equal && function <= ScalarFunction::less_equal);
}
const char* name_of(ScalarFunction function);

/// The inputs broadcast to the output's shape.
struct ScalarSpec {
  ScalarFunction function = ScalarFunction::copy;

  bool operator==(const ScalarSpec&) const = default;
};

/// output[o, i, :] = data[o, indices[i], :]. The indices are s64, and one outside is an error.
struct GatherSpec {
  bool operator==(const GatherSpec&) const = default;

  bool wraps = true;  ///< Whether a negative index counts from the end.
};

/// A copy of data [rows, columns], in which row indices[i] meets updates[i, :], in the order of i.
struct ScatterSpec {
  ScalarFunction combine = ScalarFunction::copy;  ///< Of the old value and the update, or `copy`.
};

/// A copy of data, in which slice indices[i] along an axis is slice i of the updates. The output
/// may be the data.
struct IndexCopySpec {
  int axis = 0;
};

/// Combines each row of a matrix from the left, by add, multiply, maximum or minimum.
struct FoldSpec {
  ScalarFunction combine = ScalarFunction::add;
  bool is_running = false;  ///< The output has every partial result, and not just one column.
};

/// The places, as s64, of the first values of each row of a matrix in sorted order. NaN is the
/// largest.
struct RankSpec {
  bool descends = true;
  bool prefers_later = false;  ///< Among equal values.
};

/// The places of a boolean vector's true values. The output has room for exactly those.
struct PlacesSpec {};

/// Fills a vector with 0, 1, 2 and so on.
struct IotaSpec {
  bool operator==(const IotaSpec&) const = default;
};

/// Fills a vector from the standard normal distribution, or evenly from [0, 1). Each run differs.
struct RandomSpec {
  bool is_normal = false;
  std::optional<std::uint64_t> seed = {};
};

}  // namespace treadle
