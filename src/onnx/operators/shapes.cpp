#include <algorithm>
#include <cmath>
#include <ranges>

#include "onnx/operators.hpp"

namespace treadle::onnx {
namespace {

/// As Python does with the ends of a slice.
Int clamped(Int place, const Int& size, const Int& least, const Int& greatest) {
  if (place < 0) place = place < -size ? least : place + size;
  return place > greatest ? greatest : place;
}

Expr shape_of(Call& c) {
  const Index rank = c[0].rank();
  const Index start = clamped(c.integer("start", 0), rank, 0, rank).hint();
  const Index end = larger(start, clamped(c.integer("end", rank), rank, 0, rank).hint());
  return c.builder().integers(DataType::s64, {end - start},
                              {c[0].shape().begin() + start, c[0].shape().begin() + end});
}

Expr reshape_to(Call& c) {
  Ints shape = c.read(c[1]);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (c.integer("allowzero", 0) == 0 && shape[axis] == 0)
      shape[axis] = c[0].size(static_cast<Index>(axis));
  }
  if (const auto open = std::ranges::find(shape, Int(-1)); open != shape.end()) {
    *open = 1;
    if (product(shape) <= 0) fail("the shape has -1 beside a size of 0 or less");
    *open = product(c[0].shape()) / product(shape);
  }
  return reshape(c[0], shape);
}

Expr transpose_by(Call& c) {
  std::vector<int> axes =
      c.has("perm") ? checked_axes(c.integers("perm"), c[0].rank()) : axes_from(0, c[0].rank());
  if (!c.has("perm")) std::ranges::reverse(axes);
  return permute(c[0], axes);
}

Expr squeeze_axes(Call& c) {
  const std::vector<int> axes =
      checked_axes(c.fixed_list("axes", 1).value_or(std::vector<Index>()), c[0].rank());
  Ints shape;
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    const bool is_dropped =
        axes.empty() ? c[0].size(axis) == 1 : std::ranges::count(axes, axis) > 0;
    if (!is_dropped) shape.push_back(c[0].size(axis));
  }
  return reshape(c[0], shape);
}

Expr unsqueeze_axes(Call& c) {
  const std::optional<std::vector<Index>> given = c.fixed_list("axes", 1);
  if (!given) refuse("the axes are missing");
  std::vector<int> axes = checked_axes(*given, c[0].rank() + static_cast<int>(given->size()));
  std::ranges::sort(axes);
  Ints shape = c[0].shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(c[0], shape);
}

Ints list_of(const Call& c, std::string_view name, std::size_t index) {
  const std::vector<Index> attribute = c.integers(name);
  return c.has(name) ? Ints(attribute.begin(), attribute.end()) : c.read(c[index]);
}

Expr slice_by(Call& c) {
  const Ints starts = list_of(c, "starts", 1);
  const Ints ends = list_of(c, "ends", 2);
  const std::optional<std::vector<Index>> named = c.fixed_list("axes", 3);
  const std::vector<int> axes =
      named ? checked_axes(*named, c[0].rank()) : axes_from(0, static_cast<int>(starts.size()));
  const std::vector<Index> steps =
      c.fixed_list("steps", 4).value_or(std::vector<Index>(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size() || std::ranges::count(steps, 0) > 0) {
    fail("the starts, ends, axes and steps differ in length, or a step is 0");
  }
  Expr x = c[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Int size = x.size(axes[i]);
    const Index step = std::clamp(steps[i], -max_elements, max_elements);
    const Int start = clamped(starts[i], size, 0, step > 0 ? size : size - 1);
    const Int end = clamped(ends[i], size, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
    const Int reach = step > 0 ? end - start : start - end;
    x = slice(x, axes[i], start, reach < 0 || size <= 0 ? 0 : divide_up(reach, std::abs(step)),
              step);
  }
  return x;
}

Expr split(Call& c) {
  const Index axis = c.integer("axis", 0);
  const Int size = c[0].size(axis);
  const auto count = static_cast<Index>(c.output_count());
  if (count == 0) refuse("there is no output");
  Ints parts;
  if (c.has("split") || c.optional(1)) parts = list_of(c, "split", 1);
  if (parts.empty()) {
    const Int most = divide_up(size, count);
    for (Index i = 0; i < count; ++i) parts.push_back(std::clamp<Int>(size - most * i, 0, most));
  }
  Int start = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    c.set(i, slice(c[0], axis, start, parts[i]));
    start = start + parts[i];
  }
  if (std::ssize(parts) != count || start != size)
    fail("the parts add up to ", start.hint(), ", expected ", size.hint(), " in ", count);
  return c.outputs()[0];
}

Expr tile(Call& c) {
  const Ints repeats = c.read(c[1]);
  if (std::ssize(repeats) != c[0].rank())
    fail("there are ", repeats.size(), " repeats, expected ", c[0].rank());
  Expr x = c[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis].known() == 1) continue;
    Ints shape = x.shape();
    const Int outer = product(std::span(shape).first(axis));
    const Int inner = product(std::span(shape).subspan(axis));
    shape[axis] = shape[axis] * repeats[axis];
    x = reshape(expand(reshape(x, {outer, 1, inner}), {outer, repeats[axis], inner}), shape);
  }
  return x;
}

/// The place that each output of one axis reads.
Expr padded_places(Builder& builder, std::string_view mode, const Int& size, const Int& before,
                   const Int& after) {
  const Expr place = iota(builder, before + size + after) - number(builder, before);
  const Expr last = number(builder, size - 1);
  if (mode == "wrap") return apply(ScalarFunction::remainder, {place, number(builder, size)});
  if (mode == "edge" || size == 1) return minimum(maximum(place, number(builder, 0)), last);
  return last - abs(apply(ScalarFunction::remainder, {place, last * 2}) - last);
}

Expr pad_by(Call& c) {
  Expr x = c[0];
  const Ints pads = list_of(c, "pads", 1);
  const std::optional<std::vector<Index>> named = c.fixed_list("axes", 3);
  const std::vector<int> axes = named ? checked_axes(*named, x.rank()) : axes_from(0, x.rank());
  if (pads.size() != 2 * axes.size())
    fail("there are ", pads.size(), " pads, expected ", 2 * axes.size());
  Ints before(x.rank());
  Ints after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  const std::string_view mode = c.string("mode", "constant");
  if (mode == "constant") {
    return pad(x, before, after,
               c.optional(2) ? reshape(c[2], {}) : number_like(x, c.real("value", 0)));
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis].known() == 0 && after[axis].known() == 0) continue;
    // Cutting comes first.
    const Int cut = std::max<Int>(-before[axis], 0);
    x = slice(x, axis, cut, x.size(axis) - cut - std::max<Int>(-after[axis], 0));
    const Int first = std::max<Int>(before[axis], 0);
    const Int last = std::max<Int>(after[axis], 0);
    if (is_float(x.type()) && mode != "wrap" && first.known() && first < x.size(axis) &&
        last < x.size(axis)) {
      Ints amounts(x.rank());
      Ints shape = x.shape();
      amounts[axis] = first;
      shape[axis] = first + shape[axis] + last;
      x = c.builder().add(
          PadSpec{hints_of(amounts), mode == "edge" ? PadMode::replicate : PadMode::reflect}, {x},
          {x.type(), shape});
    } else {
      x = take(x, padded_places(c.builder(), mode, x.size(axis), first, last), axis);
    }
  }
  return x;
}

Expr constant_of_shape(Call& c) {
  const Expr value = c.tensor() ? reshape(c.tensor(), {}) : number(c.builder(), 0, DataType::f32);
  return expand(value, c.read(c[0]));
}

Expr range(Call& c) {
  const DataType type = c[0].type();
  const DataType wide = is_float(type) ? DataType::f32 : is_integer(type) ? DataType::s64 : type;
  const Expr start = cast(reshape(c[0], {}), wide);
  const Expr delta = cast(reshape(c[2], {}), wide);
  const auto is_whole = [](const Expr& x) {
    const std::optional<double> value = uniform_value(x);
    return is_integer(x.type()) || x.formulas() != nullptr ||
           (value && *value == double(static_cast<float>(*value)) && std::abs(*value) < 0x1p24 &&
            *value == std::floor(*value));
  };
  Int count;
  if (is_whole(c[0]) && is_whole(c[1]) && is_whole(c[2])) {
    const Int first = c.read_one(c[0]);
    const Int reach = c.read_one(c[1]) - first;
    const Index step = c.read_one(c[2]).fixed();
    if (step == 0) fail("delta is 0");
    count = step > 0 ? divide_up(reach, step) : divide_up(-reach, -Int(step));
  } else {
    const auto exact = [&](std::size_t index) { return cast(c[index], DataType::f64); };
    count = c.read_one(
        cast(apply(ScalarFunction::ceil, {(exact(1) - exact(0)) / exact(2)}), DataType::s64));
  }
  const Expr places = iota(c.builder(), std::max<Int>(count, 0), wide);
  const Expr scaled = uniform_value(delta) == 1 ? places : places * delta;
  return cast(uniform_value(start) == 0 ? scaled : scaled + start, type);
}

/// The column less the row, of each element of a matrix.
Expr diagonals_of(const Expr& x) {
  return iota(x.builder(), x.size(-1)) - unsqueeze(iota(x.builder(), x.size(-2)), 1);
}

Expr trilu(Call& c) {
  const Expr k = c.optional(1) ? reshape(c[1], {}) : number(c.builder(), 0);
  const Expr diagonals = diagonals_of(c[0]);
  return where(c.integer("upper", 1) != 0 ? diagonals < k : k < diagonals, number_like(c[0], 0),
               c[0]);
}

Expr eye_like(Call& c) {
  return cast(equal(diagonals_of(c[0]), number(c.builder(), c.integer("k", 0))),
              c.type("dtype", c[0].type()));
}

template <bool ToSpace>
Expr move_blocks(Call& c) {
  const Index block = c.integer("blocksize");
  if (c[0].rank() != 4 || block < 1 || block > max_elements)
    refuse("it takes 4 axes and a positive blocksize");
  const Ints& s = c[0].shape();
  const bool blocks_first = c.string("mode", "DCR") == "DCR";
  if (ToSpace) {
    const Int channels = s[1] / block / block;
    const Expr blocks =
        blocks_first
            ? permute(reshape(c[0], {s[0], block, block, channels, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
            : permute(reshape(c[0], {s[0], channels, block, block, s[2], s[3]}),
                      {0, 1, 4, 2, 5, 3});
    return reshape(blocks, {s[0], channels, s[2] * block, s[3] * block});
  }
  const Expr blocks = reshape(c[0], {s[0], s[1], s[2] / block, block, s[3] / block, block});
  return reshape(
      permute(blocks, blocks_first ? std::vector{0, 3, 5, 1, 2, 4} : std::vector{0, 1, 3, 5, 2, 4}),
      {s[0], s[1] * block * block, s[2] / block, s[3] / block});
}

constexpr Operator shape_table[] = {
    {"Shape", shape_of, "end start"},
    {"Size", [](Call& c) { return number(c.builder(), product(c[0].shape())); }},
    {"Reshape", reshape_to, "allowzero"},
    {"Flatten",
     [](Call& c) {
       const Index axis = c.integer("axis", 1);
       return as_matrix(c[0], axis == c[0].rank() ? c[0].rank() : checked_axis(axis, c[0].rank()));
     },
     "axis"},
    {"Transpose", transpose_by, "perm"},
    {"Squeeze", squeeze_axes, "axes"},
    {"Unsqueeze", unsqueeze_axes, "axes"},
    {"Expand", [](Call& c) { return expand(c[0], broadcast(c[0].shape(), c.read(c[1]))); }},
    {"Slice", slice_by, "axes ends starts"},
    {"Split", split, "axis num_outputs split"},
    {"Concat", [](Call& c) { return concat(c.inputs(), c.integer("axis")); }, "axis"},
    {"Tile", tile},
    {"Pad", pad_by, "mode=constant|edge|reflect|wrap pads value"},
    {"ConstantOfShape", constant_of_shape, "value"},
    {"Range", range, "stash_type"},
    {"Trilu", trilu, "upper"},
    {"EyeLike", eye_like, "dtype=TYPE k"},
    {"DepthToSpace", move_blocks<true>, "blocksize mode=DCR|CRD"},
    {"SpaceToDepth", move_blocks<false>, "blocksize mode=DCR|CRD"},
};

}  // namespace

Operators shape_operators() { return shape_table; }

}  // namespace treadle::onnx
