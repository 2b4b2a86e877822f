#include <algorithm>
#include <limits>

#include "onnx/operators.hpp"

namespace treadle::onnx {
namespace {

using Axes = std::vector<int>;

/// `Reduce` keeps the axes. Values of 16 bits are summed and squared in f32.
template <Expr (*Reduce)(const Expr&, const Axes&)>
Expr reduction(Call& c) {
  const Expr& x = c[0];
  Axes axes = checked_axes(c.fixed_list("axes", 1).value_or(std::vector<Index>()), x.rank());
  if (axes.empty() && c.integer("noop_with_empty_axes", 0) == 0) axes = axes_from(0, x.rank());
  const Expr result = cast(Reduce(widen_halves(x), axes), x.type());
  Ints shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (c.integer("keepdims", 1) != 0 || std::ranges::count(axes, axis) == 0)
      shape.push_back(result.size(axis));
  }
  return reshape(result, shape);
}

template <ScalarFunction Combine>
Expr combined(const Expr& x, const Axes& axes) {
  return reduce(x, Combine, axes);
}
Expr l1_norm(const Expr& x, const Axes& axes) { return sum(abs(x), axes); }
Expr sum_of_squares(const Expr& x, const Axes& axes) { return sum(x * x, axes); }
Expr l2_norm(const Expr& x, const Axes& axes) { return sqrt(sum_of_squares(x, axes)); }
Expr log_sum(const Expr& x, const Axes& axes) { return log(sum(x, axes)); }

Expr log_sum_exp(const Expr& given, const Axes& axes) {
  const Expr x = is_integer(given.type()) ? cast(given, DataType::f64) : given;
  const Expr greatest = reduce(x, ScalarFunction::maximum, axes);
  const Expr shift =
      where_less(abs(greatest), number_like(x, std::numeric_limits<double>::infinity()), greatest,
                 number_like(x, 0));
  return log(sum(exp(x - shift), axes)) + shift;
}

template <ScalarFunction Combine>
Expr cumulative(Call& c) {
  const bool reverses = c.integer("reverse", 0) != 0;
  return along(c[0], c.read_one(c[1]).fixed(), [&](Expr rows) {
    if (reverses) rows = flip(rows, 1);
    if (c.integer("exclusive", 0) != 0)
      rows = pad(rows, {0, 1}, {0, -1}, number_like(rows, Combine == ScalarFunction::add ? 0 : 1));
    rows = c.builder().add(FoldSpec{Combine, true}, {rows});
    return reverses ? flip(rows, 1) : rows;
  });
}

constexpr std::string_view reducing = "axes keepdims noop_with_empty_axes";

constexpr Operator reduction_table[] = {
    {"ReduceSum", reduction<combined<ScalarFunction::add>>, reducing},
    {"ReduceProd", reduction<combined<ScalarFunction::multiply>>, reducing},
    {"ReduceMax", reduction<combined<ScalarFunction::maximum>>, reducing},
    {"ReduceMin", reduction<combined<ScalarFunction::minimum>>, reducing},
    {"ReduceMean", reduction<mean>, reducing},
    {"ReduceL1", reduction<l1_norm>, reducing},
    {"ReduceL2", reduction<l2_norm>, reducing},
    {"ReduceSumSquare", reduction<sum_of_squares>, reducing},
    {"ReduceLogSum", reduction<log_sum>, reducing},
    {"ReduceLogSumExp", reduction<log_sum_exp>, reducing},
    {"CumSum", cumulative<ScalarFunction::add>, "exclusive reverse"},
    {"CumProd", cumulative<ScalarFunction::multiply>, "exclusive reverse"},
};

}  // namespace

Operators reduction_operators() { return reduction_table; }

}  // namespace treadle::onnx
