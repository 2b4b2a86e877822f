// NumPy's vocabulary on a builder's tensors, for values of every type. Floats take the vector
// kernels wherever there is one. Axes may count from the end.
#pragma once

#include "graph/builder.hpp"

namespace treadle::graph {

/// A tensor without axes, of the type of `like`.
Expr number_like(const Expr& like, double value);
Expr number(Builder& builder, const Int& value, DataType type = DataType::s64);
Expr filled_like(const Expr& like, const Ints& shape, double value);
/// 0 to `count` - 1.
Expr iota(Builder& builder, const Int& count, DataType type = DataType::s64);
/// The same along one axis of that many, whose others have size 1.
Expr iota_along(Builder& builder, const Int& count, Index axis, int rank);

Expr reshape(const Expr& x, const Ints& shape);
/// To [the axes before `axis`, the rest].
Expr as_matrix(const Expr& x, int axis);
Expr flatten(const Expr& x);
Expr unsqueeze(const Expr& x, Index axis);
Expr squeeze(const Expr& x, Index axis);
Expr permute(const Expr& x, const std::vector<int>& axes);
Expr move_axis(const Expr& x, Index from, Index to);
/// Of the last two axes.
inline Expr transpose(const Expr& x) { return move_axis(x, -1, -2); }
Expr expand(const Expr& x, const Ints& shape);
Expr slice(const Expr& x, Index axis, const Int& start, const Int& count, Index step = 1);
/// It drops the axis.
inline Expr pick(const Expr& x, Index axis, const Int& place) {
  return squeeze(slice(x, axis, place, 1), axis);
}
inline Expr flip(const Expr& x, Index axis) {
  return slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
}
Expr concat(const Exprs& parts, Index axis);
/// With a value that has no axes. Negative amounts cut.
Expr pad(const Expr& x, const Ints& before, const Ints& after, const Expr& value);
/// The axes of `indices` take the place of `axis`.
Expr take(const Expr& x, const Expr& indices, Index axis);
/// A vector as [channels, 1, ...], which broadcasts over the pixels of images of that rank.
Expr per_channel(const Expr& x, int rank);

Expr cast(const Expr& x, DataType type);
/// Casts bf16 and f16 to f32, and leaves any other type.
inline Expr widen_halves(const Expr& x) { return is_float(x.type()) ? cast(x, DataType::f32) : x; }
Expr apply(ScalarFunction function, const Exprs& arguments);
Expr activate(const Expr& x, const Activation& activation);
Expr where(const Expr& condition, const Expr& a, const Expr& b);
Expr power(const Expr& x, double exponent);

inline Expr operator+(const Expr& a, const Expr& b) { return apply(ScalarFunction::add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) {
  return apply(ScalarFunction::subtract, {a, b});
}
inline Expr operator*(const Expr& a, const Expr& b) {
  return apply(ScalarFunction::multiply, {a, b});
}
inline Expr operator/(const Expr& a, const Expr& b) {
  return apply(ScalarFunction::divide, {a, b});
}
inline Expr operator<(const Expr& a, const Expr& b) { return apply(ScalarFunction::less, {a, b}); }
inline Expr operator-(const Expr& a) { return apply(ScalarFunction::negate, {a}); }
inline Expr operator+(const Expr& a, double b) { return a + number_like(a, b); }
inline Expr operator-(const Expr& a, double b) { return a - number_like(a, b); }
inline Expr operator*(const Expr& a, double b) { return b == 1 ? a : a * number_like(a, b); }
inline Expr operator/(const Expr& a, double b) { return b == 1 ? a : a / number_like(a, b); }
inline Expr equal(const Expr& a, const Expr& b) { return apply(ScalarFunction::equal, {a, b}); }
inline Expr maximum(const Expr& a, const Expr& b) { return apply(ScalarFunction::maximum, {a, b}); }
inline Expr minimum(const Expr& a, const Expr& b) { return apply(ScalarFunction::minimum, {a, b}); }
inline Expr abs(const Expr& x) { return apply(ScalarFunction::abs, {x}); }
inline Expr sqrt(const Expr& x) { return apply(ScalarFunction::sqrt, {x}); }
inline Expr exp(const Expr& x) { return apply(ScalarFunction::exp, {x}); }
inline Expr log(const Expr& x) { return apply(ScalarFunction::log, {x}); }
Expr logical_not(const Expr& x);
/// `a` where `x` is less than `bound`, and otherwise `b`. So a NaN takes `b`.
Expr where_less(const Expr& x, const Expr& bound, const Expr& a, const Expr& b);

Expr leaky_relu(const Expr& x, double slope);
Expr hard_sigmoid(const Expr& x, double slope, double offset);
/// x * sigmoid(alpha * x)
Expr swish(const Expr& x, double alpha);

/// By add, multiply, maximum or minimum. The axes stay, with size 1.
Expr reduce(const Expr& x, ScalarFunction combine, const std::vector<int>& axes);
/// What `reduce` gives for no values of that type, such as the lowest one for a maximum.
inline Expr identity_of(ScalarFunction combine, const Expr& like) {
  return reshape(reduce(filled_like(like, {0}, 0), combine, {0}), {});
}
inline Expr sum(const Expr& x, const std::vector<int>& axes) {
  return reduce(x, ScalarFunction::add, axes);
}
Expr mean(const Expr& x, const std::vector<int>& axes);
Expr softmax(const Expr& x, Index axis, bool logarithm = false);

/// Makes `axis` the rows of a matrix, and calls `body(matrix)`. Its columns become that axis again.
template <class Body>
Expr along(const Expr& x, Index axis, const Body& body) {
  const Expr last = move_axis(x, axis, -1);
  const Expr rows = body(as_matrix(last, last.rank() - 1));
  Ints shape = last.shape();
  shape.back() = rows.size(1);
  return move_axis(reshape(rows, shape), -1, axis);
}

}  // namespace treadle::graph
