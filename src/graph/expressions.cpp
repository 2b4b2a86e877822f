#include "graph/expressions.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace treadle::graph {
namespace {

bool has_shape(const Expr& x, const Ints& shape) {
  return std::ranges::equal(x.shape(), shape, &Int::is_same);
}

std::optional<ChainSpec> vector_form(ScalarFunction function) {
  switch (function) {
    case ScalarFunction::negate:
      return one_function(Function::negate);
    case ScalarFunction::abs:
      return one_function(Function::abs);
    case ScalarFunction::sqrt:
      return one_function(Function::sqrt);
    case ScalarFunction::exp:
      return one_function(Function::exp);
    case ScalarFunction::log:
      return one_function(Function::log);
    case ScalarFunction::erf:
      return one_function(Function::erf);
    case ScalarFunction::tanh:
      return one_activation(Activation::tanh());
    case ScalarFunction::add:
      return one_function(Function::add);
    case ScalarFunction::subtract:
      return one_function(Function::subtract);
    case ScalarFunction::multiply:
      return one_function(Function::multiply);
    case ScalarFunction::divide:
      return one_function(Function::divide);
    case ScalarFunction::maximum:
      return one_function(Function::maximum);
    case ScalarFunction::minimum:
      return one_function(Function::minimum);
    default:
      return std::nullopt;
  }
}

bool are_floats(const Exprs& all) {
  return std::ranges::all_of(all, [](const Expr& x) { return is_float(x.type()); });
}

Ints with_ones(Ints shape, const std::vector<int>& axes) {
  for (const int axis : axes) shape[checked_axis(axis, static_cast<int>(shape.size()))] = 1;
  return shape;
}

}  // namespace

Expr number_like(const Expr& like, double value) {
  return like.builder().constant(like.type(), {}, {&value, 1});
}

Expr number(Builder& builder, const Int& value, DataType type) {
  return cast(builder.integers(DataType::s64, {}, {value}), type);
}

Expr filled_like(const Expr& like, const Ints& shape, double value) {
  return expand(number_like(like, value), shape);
}

Expr iota(Builder& builder, const Int& count, DataType type) {
  return builder.add(IotaSpec{}, {}, {type, {count}});
}

Expr iota_along(Builder& builder, const Int& count, Index axis, int rank) {
  Ints shape(rank, 1);
  shape[checked_axis(axis, rank)] = count;
  return reshape(iota(builder, count), shape);
}

Expr reshape(const Expr& x, const Ints& shape) {
  if (has_shape(x, shape)) return x;
  if (checked_elements("the new shape", hints_of(shape)) != product(x.shape()).hint()) {
    fail("input has shape ", hints_of(x.shape()), ", expected as many elements as ",
         hints_of(shape));
  }
  return x.builder().add(Reshape{}, {x}, {x.type(), shape});
}

Expr as_matrix(const Expr& x, int axis) {
  if (axis < 0 || axis > x.rank()) fail("axis is ", axis, ", expected 0 to ", x.rank());
  return reshape(
      x, {product(std::span(x.shape()).first(axis)), product(std::span(x.shape()).subspan(axis))});
}

Expr flatten(const Expr& x) { return reshape(x, {product(x.shape())}); }

Expr unsqueeze(const Expr& x, Index axis) {
  Ints shape = x.shape();
  shape.insert(shape.begin() + checked_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Expr squeeze(const Expr& x, Index axis) {
  Ints shape = x.shape();
  shape.erase(shape.begin() + checked_axis(axis, x.rank()));
  return reshape(x, shape);
}

Expr permute(const Expr& x, const std::vector<int>& axes) {
  check_permutation({axes}, x.shape().size());
  return std::ranges::is_sorted(axes) ? x : x.builder().add(Permute{axes}, {x});
}

Expr move_axis(const Expr& x, Index from, Index to) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const int moved = checked_axis(from, x.rank());
  axes.erase(axes.begin() + moved);
  axes.insert(axes.begin() + checked_axis(to, x.rank()), moved);
  return permute(x, axes);
}

Expr expand(const Expr& x, const Ints& shape) {
  if (has_shape(x, shape)) return x;
  if (!broadcasts_to(hints_of(x.shape()), hints_of(shape))) {
    fail("input has shape ", hints_of(x.shape()), ", expected one that broadcasts to ",
         hints_of(shape));
  }
  return x.builder().add(Expand{}, {x}, {x.type(), shape});
}

Expr slice(const Expr& x, Index axis, const Int& start, const Int& count, Index step) {
  const int sliced = checked_axis(axis, x.rank());
  if (start.known() == 0 && step == 1 && count.is_same(x.size(axis))) return x;
  Ints shape = x.shape();
  shape[sliced] = count;
  return x.builder().add(Slice{sliced, start.in(x.builder().sizes()), step}, {x},
                         {x.type(), shape});
}

Expr concat(const Exprs& parts, Index axis) {
  const int joined = checked_axis(axis, parts.at(0).rank());
  Exprs filled = parts;
  std::erase_if(filled, [&](const Expr& part) { return part.size(joined).known() == 0; });
  if (filled.size() <= 1) return filled.empty() ? parts[0] : filled[0];
  return parts[0].builder().add(ConcatSpec{joined}, filled);
}

Expr pad(const Expr& x, const Ints& before, const Ints& after, const Expr& value) {
  const auto is_zero = [](const Int& amount) { return amount.known() == 0; };
  if (std::ranges::all_of(before, is_zero) && std::ranges::all_of(after, is_zero)) return x;
  const std::optional<double> fill = uniform_value(value);
  if (is_float(x.type()) && fill &&
      std::ranges::all_of(before, [](const Int& amount) { return amount.known().has_value(); })) {
    Ints shape = x.shape();
    for (int axis = 0; axis < x.rank(); ++axis)
      shape[axis] = shape[axis] + before[axis] + after[axis];
    return x.builder().add(PadSpec{hints_of(before), PadMode::constant, static_cast<float>(*fill)},
                           {x}, {x.type(), shape});
  }
  Expr result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto margin = [&](const Int& amount) {
      Ints shape = result.shape();
      shape[axis] = amount < 0 ? 0 : amount;
      return expand(value, shape);
    };
    const Int size = result.size(axis) + before[axis] + after[axis];
    result = concat({margin(before[axis]), result, margin(after[axis])}, axis);
    result = slice(result, axis, before[axis] < 0 ? -before[axis] : 0, size);
  }
  return result;
}

Expr take(const Expr& x, const Expr& indices, Index axis) {
  const int taken = checked_axis(axis, x.rank());
  if (!is_integer(indices.type()))
    refuse("the indices have type ", indices.type(), ", expected integers");
  const std::span<const Int> sizes = x.shape();
  Ints shape(sizes.begin(), sizes.begin() + taken);
  shape.insert(shape.end(), indices.shape().begin(), indices.shape().end());
  shape.insert(shape.end(), sizes.begin() + taken + 1, sizes.end());
  if (product(indices.shape()).known() == 1 && indices.constant() != nullptr) {
    const Index index = values_of<Index>(indices)[0];
    if (index >= sizes[taken] || index < -sizes[taken]) {
      fail("index ", index, " is out of range, expected ", -sizes[taken].hint(), " to ",
           sizes[taken].hint() - 1);
    }
    return reshape(slice(x, taken, index < 0 ? sizes[taken] + index : Int(index), 1), shape);
  }
  const Expr rows =
      reshape(x, {product(sizes.first(taken)), sizes[taken], product(sizes.subspan(taken + 1))});
  return reshape(x.builder().add(GatherSpec{}, {rows, flatten(cast(indices, DataType::s64))}),
                 shape);
}

Expr per_channel(const Expr& x, int rank) {
  Ints shape(larger(rank - 1, 1), 1);
  shape[0] = product(x.shape());
  return reshape(x, shape);
}

Expr cast(const Expr& x, DataType type) {
  if (x.type() == type) return x;
  const bool is_vector_work = is_float(x.type()) && is_float(type);
  return x.builder().add(
      is_vector_work ? Operation(one_function(rounding_function(type))) : ScalarSpec{}, {x},
      {type, x.shape()});
}

Expr apply(ScalarFunction function, const Exprs& arguments) {
  const std::optional<ChainSpec> chain =
      are_floats(arguments) ? vector_form(function) : std::nullopt;
  return arguments.at(0).builder().add(chain ? Operation(*chain) : ScalarSpec{function}, arguments);
}

Expr activate(const Expr& x, const Activation& activation) {
  if (is_float(x.type())) return x.builder().add(one_activation(activation), {x});
  const auto sigmoid = [&] { return number_like(x, 1) / (exp(-x) + 1); };
  const auto hardsigmoid = [&] {
    return minimum(maximum(x + 3, number_like(x, 0)), number_like(x, 6)) / 6;
  };
  switch (activation.kind) {
    case Activation::Kind::none:
      return x;
    case Activation::Kind::relu:
      return maximum(x, number_like(x, 0));
    case Activation::Kind::clamp:
      return minimum(maximum(x, number_like(x, activation.min)), number_like(x, activation.max));
    case Activation::Kind::gelu:
      return x * 0.5 * (apply(ScalarFunction::erf, {x / std::numbers::sqrt2}) + 1);
    case Activation::Kind::gelu_tanh:
      return x * 0.5 *
             (apply(ScalarFunction::tanh,
                    {(x + power(x, 3) * 0.044715) * std::sqrt(2 / std::numbers::pi)}) +
              1);
    case Activation::Kind::silu:
      return x * sigmoid();
    case Activation::Kind::tanh:
      return apply(ScalarFunction::tanh, {x});
    case Activation::Kind::leaky_relu:
      return maximum(x, number_like(x, 0)) + minimum(x, number_like(x, 0)) * activation.slope;
    case Activation::Kind::hardswish:
      return x * hardsigmoid();
    case Activation::Kind::hardsigmoid:
      return hardsigmoid();
    case Activation::Kind::sigmoid:
      break;
  }
  return sigmoid();
}

Expr where(const Expr& condition, const Expr& a, const Expr& b) {
  if (const std::optional<double> choice = uniform_value(condition)) {
    return expand(*choice != 0 ? a : b,
                  broadcast(broadcast(a.shape(), b.shape()), condition.shape()));
  }
  if (!are_floats({a, b})) return apply(ScalarFunction::select, {condition, a, b});
  return a.builder().add(one_function(Function::select), {cast(condition, DataType::f32), a, b});
}

Expr where_less(const Expr& x, const Expr& bound, const Expr& a, const Expr& b) {
  return where(are_floats({x, bound}) ? x.builder().add(one_function(Function::less), {x, bound})
                                      : x < bound,
               a, b);
}

Expr leaky_relu(const Expr& x, double slope) {
  return where_less(x, number_like(x, 0), x * slope, x);
}

Expr hard_sigmoid(const Expr& x, double slope, double offset) {
  return activate(x * slope + offset, Activation::clamp(0, 1));
}

Expr swish(const Expr& x, double alpha) {
  return alpha == 1 ? activate(x, Activation::silu())
                    : x * activate(x * alpha, Activation::sigmoid());
}

Expr power(const Expr& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_integer(x.type())) {
    if (exponent == 0.5) return sqrt(x);
    if (exponent == -0.5 || exponent == -1) return number_like(x, 1) / power(x, -exponent);
  }
  return apply(ScalarFunction::power, {x, x.builder().constant(DataType::f64, {}, {&exponent, 1})});
}

Expr logical_not(const Expr& x) { return equal(x, number_like(x, 0)); }

Expr reduce(const Expr& x, ScalarFunction combine, const std::vector<int>& axes) {
  const Ints shape = with_ones(x.shape(), axes);
  if (has_shape(x, shape)) return x;
  if (is_float(x.type()) && combine == ScalarFunction::add) {
    return x.builder().add(ReductionSpec{.averages = false}, {x}, {x.type(), shape});
  }
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  const auto is_kept = [&](int axis) { return shape[axis].is_same(x.size(axis)); };
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(!is_kept(axis), axis); });
  const Expr rows =
      as_matrix(permute(x, order), static_cast<int>(std::ranges::count_if(order, is_kept)));
  return reshape(x.builder().add(FoldSpec{combine}, {rows}), shape);
}

Expr mean(const Expr& x, const std::vector<int>& axes) {
  if (is_float(x.type()) && x.rank() > 0) {
    return x.builder().add(ReductionSpec{}, {x}, {x.type(), with_ones(x.shape(), axes)});
  }
  Int count = 1;
  for (const int axis : axes) count = count * x.size(axis);
  const DataType wide =
      is_integer(x.type()) && x.type() != DataType::u64 ? DataType::s64 : x.type();
  return cast(sum(cast(x, wide), axes) / number(x.builder(), count, wide), x.type());
}

Expr softmax(const Expr& x, Index axis, bool logarithm) {
  if (is_float(x.type())) {
    return move_axis(x.builder().add(SoftmaxSpec{logarithm}, {move_axis(x, axis, -1)}), -1, axis);
  }
  const std::vector axes{checked_axis(axis, x.rank())};
  const Expr shifted = x - reduce(x, ScalarFunction::maximum, axes);
  if (!logarithm) return exp(shifted) / sum(exp(shifted), axes);
  // The largest value's 1 would swallow a small sum of the others.
  const Expr is_largest = cast(equal(shifted, number_like(x, 0)), x.type());
  return shifted - apply(ScalarFunction::log1p,
                         {sum(exp(shifted) - is_largest, axes) + (sum(is_largest, axes) - 1)});
}

}  // namespace treadle::graph
