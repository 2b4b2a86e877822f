#include "onnx/operators/quantization.hpp"

#include <cmath>
#include <cstring>

namespace treadle::onnx {
namespace {

/// A vector as one that broadcasts along that axis of `x`.
Expr along_axis(const Expr& list, const Expr& x, int axis) {
  if (is_single(list)) return list ? reshape(list, {}) : list;
  if (list.rank() != 1 || (list.size(0) != x.size(axis) && list.size(0) != 1)) {
    fail("a scale or zero point has shape ", hints_of(list.shape()), ", expected one value or ",
         x.size(axis).hint());
  }
  return per_channel(list, x.rank() - axis + 1);
}

Expr repeated_over_blocks(const Expr& list, const Expr& x, int axis, Index block) {
  Ints shape = x.shape();
  shape[axis] = divide_up(x.size(axis), block);
  if (list.shape() != shape) {
    fail("a scale or zero point has shape ", hints_of(list.shape()), ", expected ", hints_of(shape),
         " for blocks of ", block);
  }
  if (shape[axis] == 1) return list;
  Ints blocks = shape;
  blocks.insert(blocks.begin() + axis + 1, block);
  shape[axis] = shape[axis] * block;
  return slice(reshape(expand(unsqueeze(list, axis + 1), blocks), shape), axis, 0, x.size(axis));
}

/// The node's scale or zero point, so that it broadcasts to the first input.
Expr broadcast_input(const Call& c, const Expr& list) {
  const Index block = c.integer("block_size", 0);
  if (block < 0 || block > max_elements) refuse("block_size is ", block, ", expected a size");
  if (is_single(list)) return along_axis(list, c[0], 0);
  const int axis = checked_axis(c.integer("axis", 1), c[0].rank());
  return block > 0 ? repeated_over_blocks(list, c[0], axis, block) : along_axis(list, c[0], axis);
}

Expr quantize_linear(Call& c) {
  const Expr zero_point = broadcast_input(c, c.optional(2));
  const DataType precision =
      c.type("precision", is_integer(c[1].type()) ? DataType::f64 : c[1].type());
  if (is_integer(precision)) refuse("precision ", precision, " is not supported");
  return quantize(cast(c[0], precision), cast(broadcast_input(c, c[1]), precision), zero_point,
                  c.type("output_dtype", zero_point ? zero_point.type() : DataType::u8));
}

/// A constant whose values are only worked out if someone reads them. A layer that takes the
/// integers never does.
Expr dequantized_on_demand(const Quantized& x, int axis) {
  const Expr zero_point = x.zero_point ? x.zero_point : number_like(x.integers, 0);
  const auto source = std::make_shared<const QuantizedValues>(
      QuantizedValues{*x.integers.constant(), *x.scale.constant(), *zero_point.constant(), axis});
  const auto fill = [source](std::span<std::byte> memory, const Context&) {
    Builder builder({}, {}, {.threads = 1});
    const Expr values =
        dequantize({builder.constant(source->integers), builder.constant(source->scales),
                    builder.constant(source->zero_points)});
    std::memcpy(memory.data(), values.constant()->load().view.data, memory.size());
    source->integers.storage->release();
  };
  const Dims& shape = source->integers.layout.shape;
  const Index bytes = checked_elements("a constant", shape) * element_bytes(DataType::f32);
  return x.integers.builder().constant({std::make_shared<Storage>(bytes, fill, source),
                                        {nullptr, DataType::f32, shape, dense_strides(shape)}});
}

bool is_dense_weight(const Expr& x) {
  return x.constant() != nullptr && x.rank() >= 2 && holds_bytes(x) &&
         x.constant()->layout.strides == dense_strides(x.constant()->layout.shape);
}

Expr dequantize_linear(Call& c) {
  const Quantized x{c[0], broadcast_input(c, c[1]), broadcast_input(c, c.optional(2))};
  const DataType type = c.type("output_dtype", c[1].type());
  check_zero_point(x.zero_point, c[0].type());
  if (type != DataType::f32 || x.scale.type() != type || c.integer("block_size", 0) != 0 ||
      !is_dense_weight(c[0]) || !is_constant(x.scale) || !is_constant(x.zero_point)) {
    return cast(dequantize(x), type);
  }
  const bool has_lists = !is_single(x.scale) || !is_single(x.zero_point);
  return dequantized_on_demand(x, has_lists ? checked_axis(c.integer("axis", 1), c[0].rank()) : 0);
}

Expr dynamic_quantize_linear(Call& c) {
  const Quantized x = quantize_dynamically(c[0]);
  c.set(1, x.scale);
  c.set(2, x.zero_point);
  return x.integers;
}

std::optional<Quantized> behind_views(const Expr& x, int views) {
  const Builder::Origin* origin = x.builder().origin_of(x);
  if (origin == nullptr || x.type() != DataType::f32) return std::nullopt;
  if (const auto* spec = std::get_if<QuantizationSpec>(&origin->operation)) {
    const Exprs& inputs = origin->inputs;
    return Quantized{inputs[0], inputs[1] ? inputs[1] : number_like(x, spec->quantization.scale),
                     inputs[2] ? inputs[2] : number_like(inputs[0], spec->quantization.zero_point)};
  }
  if (views == 0 || definition_of(origin->operation).view == nullptr) return std::nullopt;
  std::optional<Quantized> found = behind_views(origin->inputs[0], views - 1);
  if (!found) return std::nullopt;
  const TensorType view{found->integers.type(), x.shape()};
  found->integers = x.builder().add(origin->operation, {found->integers}, view);
  return found;
}

/// The integers that `x` was made from, if rounding it would just give them back.
Expr unchanged_integers(const Expr& x, const QuantizationOperands& wanted, DataType type) {
  const std::optional<Quantized> source = activations_behind(x);
  if (!source || source->integers.type() != type) return {};
  const QuantizationOperands given(source->scale, source->zero_point);
  const bool are_fixed = !given.scale && !given.zero_point && !wanted.scale && !wanted.zero_point;
  const bool loses_nothing = given.fixed.scale > 1e-30F && given.fixed.scale < 1e30F;
  return are_fixed && loses_nothing && given.fixed == wanted.fixed ? source->integers : Expr();
}

constexpr Operator quantization_table[] = {
    // `saturate` concerns only floats of 8 bits.
    {"QuantizeLinear", quantize_linear,
     "axis block_size output_dtype=TYPE precision=TYPE saturate"},
    {"DequantizeLinear", dequantize_linear, "axis block_size output_dtype=TYPE"},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"com.microsoft.QuantizeLinear", quantize_linear, "axis"},
    {"com.microsoft.DequantizeLinear", dequantize_linear, "axis"},
};

}  // namespace

QuantizationOperands::QuantizationOperands(const Expr& given_scale, const Expr& given_zero_point) {
  if (given_scale) {
    const Expr wide = cast(reshape(given_scale, {}), DataType::f32);
    const std::optional<double> known = uniform_value(wide);
    fixed.scale = static_cast<float>(known.value_or(1));
    if (!known) scale = wide;
  }
  if (given_zero_point) {
    const std::optional<double> known = uniform_value(given_zero_point);
    fixed.zero_point = static_cast<std::int32_t>(known.value_or(0));
    if (!known) zero_point = reshape(given_zero_point, {});
  }
}

void check_zero_point(const Expr& zero_point, DataType type) {
  constexpr Index most_bytes = 4;
  if (!is_integer(type) || type == DataType::boolean || element_bytes(type) > most_bytes)
    refuse("quantised values of type ", type, " are not supported");
  if (zero_point && zero_point.type() != type)
    refuse("a zero point has type ", zero_point.type(), ", expected ", type);
}

Expr quantize(const Expr& x, const Expr& scale, const Expr& zero_point, DataType type) {
  check_zero_point(zero_point, type);
  if (x.type() == DataType::f32 && element_bytes(type) == 1 && is_single(zero_point)) {
    if (!is_single(scale)) return quantize(x / scale, {}, zero_point, type);
    const QuantizationOperands operands(scale, zero_point);
    if (Expr integers = unchanged_integers(x, operands, type)) return integers;
    return x.builder().add(QuantizationSpec{type, operands.fixed},
                           {x, operands.scale, operands.zero_point}, {type, x.shape()});
  }
  Expr steps = apply(ScalarFunction::round, {cast(scale ? x / scale : x, DataType::f64)});
  if (zero_point) steps = steps + cast(zero_point, DataType::f64);
  const double count = std::exp2(8 * double(element_bytes(type)));
  const bool is_signed = type == DataType::s8 || type == DataType::s16 || type == DataType::s32;
  const double least = is_signed ? -count / 2 : 0;
  steps = maximum(steps, number_like(steps, least));
  return cast(minimum(steps, number_like(steps, least + count - 1)), type);
}

Expr dequantize(const Quantized& x) {
  const Expr& integers = x.integers;
  check_zero_point(x.zero_point, integers.type());
  if (!is_single(x.zero_point) &&
      broadcast(integers.shape(), x.zero_point.shape()) != integers.shape()) {
    fail("a zero point has shape ", hints_of(x.zero_point.shape()),
         ", expected one that broadcasts to ", hints_of(integers.shape()));
  }
  Expr values;
  if (!holds_bytes(integers)) {
    // Their difference is exact, and is then rounded once.
    values = x.zero_point ? integers.builder().add(ScalarSpec{ScalarFunction::subtract},
                                                   {cast(integers, DataType::s64), x.zero_point},
                                                   {DataType::f32, integers.shape()})
                          : cast(integers, DataType::f32);
  } else if (is_single(x.scale) && is_single(x.zero_point)) {
    const QuantizationOperands operands(x.scale, x.zero_point);
    return integers.builder().add(QuantizationSpec{integers.type(), operands.fixed},
                                  {integers, operands.scale, operands.zero_point},
                                  {DataType::f32, integers.shape()});
  } else if (is_single(x.zero_point)) {
    values = dequantize({integers, {}, x.zero_point});
  } else {
    values = dequantize({integers}) - cast(x.zero_point, DataType::f32);
  }
  return x.scale ? values * cast(x.scale, DataType::f32) : values;
}

Quantized quantize_dynamically(const Expr& x) {
  if (x.type() != DataType::f32) refuse("dynamic quantisation of ", x.type(), " is not supported");
  const Exprs results = x.builder().add_all(DynamicQuantizationSpec{}, {x});
  return {results[0], results[1], results[2]};
}

std::optional<Quantized> activations_behind(const Expr& x) {
  constexpr int most_views = 4;
  return behind_views(x, most_views);
}

std::optional<Quantized> weights_behind(const Expr& x, int channel_axis) {
  const Constant* view = x.constant();
  const QuantizedValues* source = view != nullptr ? view->storage->quantized() : nullptr;
  if (source == nullptr) return std::nullopt;
  Builder& builder = x.builder();
  Constant integers = source->integers;
  const Expr scales = flatten(builder.constant(source->scales));
  const Expr zero_points = flatten(builder.constant(source->zero_points));
  if (!is_single(scales) || !is_single(zero_points)) {
    // The view must be the whole, with the lists' axis in the channels' place.
    TensorView whole = integers.layout;
    if (channel_axis >= whole.shape.rank()) return std::nullopt;
    std::swap(whole.shape[source->axis], whole.shape[channel_axis]);
    std::swap(whole.strides[source->axis], whole.strides[channel_axis]);
    if (whole.shape != view->layout.shape || whole.strides != view->layout.strides)
      return std::nullopt;
  }
  integers.layout = {nullptr, integers.layout.type, view->layout.shape, view->layout.strides};
  integers.offset += view->offset;
  return Quantized{builder.constant(integers), scales, zero_points};
}

Expr take_from_table(const Expr& table, const Expr& indices, Index axis) {
  const std::optional<Quantized> bytes = weights_behind(table, 0);
  if (!bytes || !is_single(bytes->scale) || !is_single(bytes->zero_point) || is_constant(indices))
    return take(table, indices, axis);
  return dequantize({take(bytes->integers, indices, axis), bytes->scale, bytes->zero_point});
}

Operators quantization_operators() { return quantization_table; }

}  // namespace treadle::onnx
