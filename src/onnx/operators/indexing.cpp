// Every kind of index becomes the number of a row in a matrix.
#include "onnx/operators/quantization.hpp"

namespace treadle::onnx {
namespace {

Expr checked_indices(const Expr& indices, const Int& size) {
  if (!is_integer(indices.type()))
    refuse("the indices have type ", indices.type(), ", expected integers");
  return apply(ScalarFunction::checked_index,
               {cast(indices, DataType::s64), number(indices.builder(), size)});
}

/// The row-major index after one more axis of that size. `outer` is absent for the first.
Expr linear_index(const Expr& outer, const Int& size, const Expr& inner) {
  return outer ? outer * number(inner.builder(), size) + inner : inner;
}

/// The element of `data` that each index names along one axis.
Expr element_numbers(const Expr& data, const Expr& indices, Index given_axis) {
  const int axis = checked_axis(given_axis, data.rank());
  if (indices.rank() != data.rank())
    fail("the indices have ", indices.rank(), " axes, expected ", data.rank());
  Expr numbers;
  for (int each = 0; each < data.rank(); ++each) {
    if (each != axis && indices.size(each) > data.size(each))
      fail("the indices are longer than the data on axis ", each);
    numbers = linear_index(numbers, data.size(each),
                           each == axis
                               ? checked_indices(indices, data.size(each))
                               : iota_along(data.builder(), indices.size(each), each, data.rank()));
  }
  return numbers;
}

struct Rows {
  Expr matrix;
  Expr numbers;
  Ints row_shape;
};

/// The indices' last axis has a place on each of the first axes after the batch.
Rows rows_named_by(const Expr& data, const Expr& indices, Index batch_axes) {
  const Index count = indices.size(-1).fixed();
  if (batch_axes < 0 || batch_axes >= indices.rank() || batch_axes + count > data.rank()) {
    fail("the indices have shape ", hints_of(indices.shape()), ", which does not fit data of ",
         hints_of(data.shape()));
  }
  Expr numbers;
  for (Index axis = 0; axis < batch_axes + count; ++axis) {
    numbers = linear_index(
        numbers, data.size(axis),
        axis < batch_axes ? iota_along(data.builder(), data.size(axis), axis, indices.rank() - 1)
                          : checked_indices(pick(indices, -1, axis - batch_axes), data.size(axis)));
  }
  const Ints places(indices.shape().begin(), indices.shape().end() - 1);
  return {as_matrix(data, static_cast<int>(batch_axes + count)),
          expand(numbers ? numbers : number(data.builder(), 0), places),
          {data.shape().begin() + batch_axes + count, data.shape().end()}};
}

Expr gather_nd(Call& c) {
  const Rows rows = rows_named_by(c[0], c[1], c.integer("batch_dims", 0));
  Ints shape = rows.numbers.shape();
  shape.insert(shape.end(), rows.row_shape.begin(), rows.row_shape.end());
  return reshape(take(rows.matrix, flatten(rows.numbers), 0), shape);
}

Expr scatter_rows(const Call& c, const Expr& matrix, const Expr& numbers) {
  using enum ScalarFunction;
  const std::string_view reduction = c.string("reduction", "none");
  const ScalarFunction combine = reduction == "add"   ? add
                                 : reduction == "mul" ? multiply
                                 : reduction == "max" ? maximum
                                 : reduction == "min" ? minimum
                                                      : copy;
  const Expr updates = reshape(c[2], {product(numbers.shape()), matrix.size(1)});
  return reshape(c.builder().add(ScatterSpec{combine}, {matrix, flatten(numbers), updates}),
                 c[0].shape());
}

Expr scatter_elements(Call& c) {
  return scatter_rows(c, as_matrix(c[0], c[0].rank()),
                      element_numbers(c[0], c[1], c.integer("axis", 0)));
}

Expr scatter_nd(Call& c) {
  const Rows rows = rows_named_by(c[0], c[1], 0);
  return scatter_rows(c, rows.matrix, rows.numbers);
}

Expr gather_elements(const Expr& data, const Expr& indices, Index axis) {
  return take(flatten(data), element_numbers(data, indices, axis), 0);
}

/// In row-major order.
Expr nonzero_places(const Call& c, const Expr& x) {
  const Expr row = as_matrix(cast(x, DataType::boolean), 0);
  const Int count = c.read_one(sum(cast(row, DataType::s64), {1}));
  return flatten(c.builder().add(PlacesSpec{}, {row}, {DataType::s64, {1, count}}));
}

Expr nonzero(Call& c) {
  Expr places = unsqueeze(nonzero_places(c, c[0]), 0);
  if (c[0].rank() == 0) return slice(places, 0, 0, 0);
  Exprs coordinates(c[0].rank());
  for (int axis = c[0].rank() - 1; axis > 0; --axis) {
    const Expr size = number(c.builder(), c[0].size(axis));
    coordinates[axis] = apply(ScalarFunction::remainder, {places, size});
    places = places / size;
  }
  coordinates[0] = places;
  return concat(coordinates, 0);
}

Expr compress(Call& c) {
  const Expr places = nonzero_places(c, c[1]);
  return c.has("axis") ? take(c[0], places, c.integer("axis")) : take(flatten(c[0]), places, 0);
}

Expr one_hot(Call& c) {
  const Int depth = c.read_one(cast(c[1], DataType::s64));
  const int rank = c[0].rank() + 1;
  const int axis = checked_axis(c.integer("axis", -1), rank);
  Expr indices = unsqueeze(cast(c[0], DataType::s64), axis);
  if (c.opset() >= 11)
    indices =
        where(indices < number(c.builder(), 0), indices + number(c.builder(), depth), indices);
  return where(equal(indices, iota_along(c.builder(), depth, axis, rank)), pick(c[2], 0, 1),
               pick(c[2], 0, 0));
}

Expr ranked(const Expr& x, Index axis, const Int& count, const RankSpec& spec) {
  return along(x, axis, [&](const Expr& rows) {
    return x.builder().add(spec, {rows}, {DataType::s64, {rows.size(0), count}});
  });
}

Expr top_k(Call& c) {
  const Index axis = c.integer("axis", -1);
  const Expr places = ranked(c[0], axis, c.has("k") ? Int(c.integer("k")) : c.read_one(c[1]),
                             {c.integer("largest", 1) != 0});
  c.set(1, places);
  return gather_elements(c[0], places, axis);
}

template <bool IsMax>
Expr arg_extreme(Call& c) {
  const Index axis = c.integer("axis", 0);
  const Expr places = ranked(c[0], axis, 1, {IsMax, c.integer("select_last_index", 0) != 0});
  return c.integer("keepdims", 1) != 0 ? places : squeeze(places, axis);
}

Expr hardmax(Call& c) {
  const int given = checked_axis(c.integer("axis", c.opset() < 13 ? 1 : -1), c[0].rank());
  const Expr x = c.opset() < 13 ? as_matrix(c[0], given) : c[0];
  const int axis = c.opset() < 13 ? 1 : given;
  const Expr is_first =
      equal(ranked(x, axis, 1, {}), iota_along(c.builder(), x.size(axis), axis, x.rank()));
  return reshape(cast(is_first, x.type()), c[0].shape());
}

constexpr Operator indexing_table[] = {
    {"Gather", [](Call& c) { return take_from_table(c[0], c[1], c.integer("axis", 0)); }, "axis"},
    {"GatherElements", [](Call& c) { return gather_elements(c[0], c[1], c.integer("axis", 0)); },
     "axis"},
    {"GatherND", gather_nd, "batch_dims"},
    {"Scatter", scatter_elements, "axis"},
    {"ScatterElements", scatter_elements, "axis reduction=none|add|mul|max|min"},
    {"ScatterND", scatter_nd, "reduction=none|add|mul|max|min"},
    {"NonZero", nonzero},
    {"Compress", compress, "axis"},
    {"OneHot", one_hot, "axis"},
    {"TopK", top_k, "axis k largest sorted"},
    {"ArgMax", arg_extreme<true>, "axis keepdims select_last_index"},
    {"ArgMin", arg_extreme<false>, "axis keepdims select_last_index"},
    {"Hardmax", hardmax, "axis"},
};

}  // namespace

Operators indexing_operators() { return indexing_table; }

}  // namespace treadle::onnx
