#include "onnx/operators/integer_layers.hpp"

#include "onnx/operators/convolution.hpp"
#include "ops/integer/arguments.hpp"

namespace treadle::onnx {
namespace {

/// So many products of two differences of bytes sum exactly in f32.
constexpr Index exact_float_depth = 256;

Expr as_f32(const Expr& x) { return x ? cast(x, DataType::f32) : x; }
Expr as_list(const Expr& x) { return x ? flatten(x) : x; }
Expr per_column(const Expr& x) { return x && is_single(x) ? reshape(x, {}) : x; }
Expr per_row(const Expr& x) {
  return !is_single(x) && x.rank() == 1 ? unsqueeze(x, 1) : per_column(x);
}
Expr times(const Expr& a, const Expr& b) { return a && b ? a * b : a ? a : b; }

/// Whether it varies at most along that axis, which counts from the end and has that size.
bool is_per_channel(const Expr& x, int axis, const Int& channels) {
  return is_single(x) || (x.rank() >= -axis && x.size(axis).is_same(channels) &&
                          product(x.shape()).is_same(channels));
}

void check_factor(const Quantized& factor) {
  if (!holds_bytes(factor.integers))
    refuse("a factor of type ", factor.integers.type(), " is not supported");
  check_zero_point(factor.zero_point, factor.integers.type());
}

/// The kernels take only signed weights. Moving the zero points as well keeps their meaning.
Expr moved_to_signed(const Expr& x) {
  if (!x || x.type() == DataType::s8) return x;
  Expr moved = x.builder().add(ScalarSpec{ScalarFunction::subtract}, {x, number_like(x, 128)},
                               {DataType::s8, x.shape()});
  if (x.constant() != nullptr) x.constant()->storage->release();
  return moved;
}

/// Fills in the layer, and gives its inputs. `weight` has its output channels first.
Exprs inputs_of(IntegerLayer& layer, const Quantized& x, const Quantized& weight,
                const Expr& bias) {
  const QuantizationOperands of_input(x.scale, x.zero_point);
  const Expr integers = moved_to_signed(weight.integers);
  const Expr zero_points = weight.zero_point ? weight.zero_point : number_like(weight.integers, 0);
  layer.input = of_input.fixed;
  layer.reduced_range =
      integers.constant() != nullptr && has_reduced_range(integers.constant()->load().view);
  return {x.integers,
          integers,
          bias ? expand(flatten(as_f32(bias)), {integers.size(0)}) : bias,
          {},
          of_input.scale,
          of_input.zero_point,
          as_list(as_f32(weight.scale)),
          flatten(moved_to_signed(zero_points))};
}

bool can_be_packed(const Quantized& left, const Quantized& right) {
  return right.integers.rank() == 2 && is_constant(right.integers) && is_single(left.zero_point) &&
         is_constant(right.zero_point) &&
         is_per_channel(right.zero_point, -1, right.integers.size(1));
}

Expr packed_product(const Quantized& left, const Quantized& right, const Expr& bias,
                    DataType type) {
  const Expr rows = as_matrix(left.integers, left.integers.rank() - 1);
  IntegerLinearOp op;
  const Exprs inputs = inputs_of(op, {rows, left.scale, left.zero_point},
                                 {transpose(right.integers), right.scale, right.zero_point}, bias);
  Ints shape = left.integers.shape();
  shape.back() = right.integers.size(1);
  return reshape(rows.builder().add(op, inputs, {type, {rows.size(0), shape.back()}}), shape);
}

/// For factors that both change. The depth is cut into slices whose sums f32 holds exactly.
Expr product_in_floats(const Quantized& left, const Quantized& right, DataType type) {
  Expr a = dequantize({left.integers, {}, per_row(left.zero_point)});
  Expr b = dequantize({right.integers, {}, per_column(right.zero_point)});
  if (a.rank() == 1) a = unsqueeze(a, 0);
  if (b.rank() == 1) b = unsqueeze(b, 1);
  const Int depth = a.size(-1);
  const Index slices = larger(divide_up(depth, exact_float_depth).fixed(), 1);
  Expr total;
  for (Index i = 0; i < slices; ++i) {
    const Index start = i * exact_float_depth;
    const Int count = i + 1 < slices ? exact_float_depth : depth - start;
    const Expr part =
        a.builder().add(MatmulSpec{}, {slice(a, -1, start, count), slice(b, -2, start, count)});
    total = slices == 1 ? part
            : total     ? total + cast(part, DataType::s64)
                        : cast(part, DataType::s64);
  }
  if (left.integers.rank() == 1) total = squeeze(total, -2);
  if (right.integers.rank() == 1) total = squeeze(total, -1);
  return cast(total, type);
}

void check_factors(const Quantized& left, const Quantized& right) {
  check_factor(left);
  check_factor(right);
  if (left.integers.size(-1) != right.integers.size(right.integers.rank() == 1 ? 0 : -2)) {
    fail("shapes ", hints_of(left.integers.shape()), " and ", hints_of(right.integers.shape()),
         " cannot be multiplied");
  }
}

/// It ignores the scales.
Expr product_sums(Quantized left, Quantized right, DataType type) {
  check_factors(left, right);
  left.scale = right.scale = {};
  return can_be_packed(left, right) ? packed_product(left, right, {}, type)
                                    : product_in_floats(left, right, type);
}

/// Depthwise and first layers have float algorithms that are faster than any in integers.
bool is_narrow(const ConvSpec& spec) {
  constexpr Index most_channels = 4;
  return spec.in_channels <= most_channels * spec.groups;
}

Expr integer_conv(const ConvSpec& spec, const Quantized& x, const Quantized& weight,
                  const Expr& bias, DataType type) {
  check_factor(x);
  check_factor(weight);
  if (!is_single(x.scale) || !is_single(x.zero_point))
    refuse("an input with a scale or zero point for each channel is not supported");
  IntegerConvOp op{{}, spec};
  const Exprs inputs = inputs_of(op, x, weight, bias);
  const Expr in_floats = x.integers.builder().add(op, inputs);
  return type == DataType::f32 ? in_floats
                               : in_floats.builder().add(op, inputs, {type, in_floats.shape()});
}

/// For a layer so shallow that f32 holds its sums exactly.
Expr conv_in_floats(ConvSpec spec, const Quantized& x, const Quantized& weight, const Expr& bias) {
  const int rank = x.integers.rank();
  const Expr zero_points = weight.zero_point ? per_channel(weight.zero_point, rank + 1) : Expr();
  spec.winograd = false;
  const Expr sums = x.integers.builder().add(
      ConvOp{spec},
      {dequantize({x.integers, {}, x.zero_point}), dequantize({weight.integers, {}, zero_points})});
  const Expr scaled = sums * per_channel(weight.scale, rank);
  return bias ? scaled + per_channel(bias, rank) : scaled;
}

Expr matmul_integer(Call& c) {
  return product_sums({c[0], {}, c.optional(2)}, {c[1], {}, c.optional(3)}, DataType::s32);
}

Expr conv_integer(Call& c) {
  return integer_conv(conv_spec_of(c, c[0], c[1]), {c[0], {}, c.optional(2)},
                      {c[1], {}, c.optional(3)}, {}, DataType::s32);
}

/// From a QLinear node's sums to the steps of its output.
Expr multipliers_of(const Call& c) {
  if (!is_single(c[6]) || !is_single(c[7]))
    refuse("an output with several scales or zero points is not supported");
  return as_f32(per_row(c[1]) * per_column(c[4]) / reshape(c[6], {}));
}

Expr qlinear_matmul(Call& c) {
  const Expr steps = integer_matmul({c[0], {}, c[2]}, {c[3], multipliers_of(c), c[5]});
  return quantize(steps, {}, c[7], c[7].type());
}

Expr qlinear_conv(Call& c) {
  const ConvSpec spec = conv_spec_of(c, c[0], c[3]);
  if (!is_single(c[1]) || !is_single(c[2]))
    refuse("an input with a scale or zero point for each channel is not supported");
  const Quantized x{c[0], {}, c[2]};
  const Quantized weight{c[3], multipliers_of(c), c[5]};
  const Expr bias = c.optional(8) ? as_f32(c[8]) * weight.scale : Expr();
  const bool is_shallow = holds_bytes(c[0]) && holds_bytes(c[3]) &&
                          product(std::span(c[3].shape()).subspan(1)) <= exact_float_depth;
  const Expr steps = is_narrow(spec) && is_shallow
                         ? conv_in_floats(spec, x, weight, bias)
                         : integer_conv(spec, x, weight, bias, DataType::f32);
  return quantize(steps, {}, c[7], c[7].type());
}

/// A copy of the layer behind a node's input, which takes on more of the work.
class FusableLayer {
 public:
  /// Null if there is no such layer.
  static const Builder::Origin* find(const Call& c, std::size_t place) {
    const Builder::Origin* origin = c.sole_origin(place);
    if (origin == nullptr || c[place].type() != DataType::f32) return nullptr;
    const auto* scalar = std::get_if<ScalarSpec>(&origin->operation);
    if (scalar != nullptr && scalar->function == ScalarFunction::copy)
      origin = c.builder().origin_of(origin->inputs[0]);
    if (origin == nullptr || std::holds_alternative<IntegerConvOp>(origin->operation))
      return origin;
    if (std::holds_alternative<Reshape>(origin->operation))
      origin = c.builder().origin_of(origin->inputs[0]);
    return origin != nullptr && std::holds_alternative<IntegerLinearOp>(origin->operation) &&
                   c[place].rank() > 0 &&
                   c[place].size(-1).is_same(origin->inputs[slot::weight].size(0))
               ? origin
               : nullptr;
  }

  FusableLayer(const Builder::Origin& origin, const Expr& result)
      : layer_(origin),
        result_(result),
        channel_axis_(std::holds_alternative<IntegerConvOp>(origin.operation) ? 1 - result.rank()
                                                                              : -1) {}

  bool add(const Expr& addend) {
    if (!is_constant_list(addend)) return false;
    const Expr list = expand(flatten(addend), {result_.size(channel_axis_)});
    Expr& bias = layer_.inputs[slot::bias];
    bias = bias ? bias + list : list;
    return true;
  }

  /// Dynamic files multiply the input's scale by the weights' first.
  bool multiply(const Expr& factor) {
    if (layer_.inputs[slot::bias]) return false;
    if (take_scale(factor)) return true;
    const Builder::Origin* origin = factor.builder().origin_of(factor);
    const auto* chain = origin != nullptr ? std::get_if<ChainSpec>(&origin->operation) : nullptr;
    return chain != nullptr && *chain == one_function(Function::multiply) &&
           take_scale(origin->inputs[0]) && take_scale(origin->inputs[1]);
  }

  Expr finish() const {
    return reshape(result_.builder().add(layer_.operation, layer_.inputs), result_.shape());
  }

 private:
  bool keeps_result(const Expr& x) const {
    return x.type() == DataType::f32 && x.rank() <= result_.rank();
  }
  bool is_constant_list(const Expr& x) const {
    return keeps_result(x) && is_constant(x) &&
           is_per_channel(x, channel_axis_, result_.size(channel_axis_));
  }

  bool take_scale(const Expr& factor) {
    Exprs& inputs = layer_.inputs;
    if (is_constant_list(factor)) {
      inputs[slot::weight_scales] = times(inputs[slot::weight_scales], flatten(factor));
      return true;
    }
    if (!keeps_result(factor) || !is_single(factor) || inputs[slot::input_scale]) return false;
    inputs[slot::input_scale] = reshape(factor, {});
    return true;
  }

  Builder::Origin layer_;
  Expr result_;
  int channel_axis_;  ///< From the end.
};

constexpr Operator integer_layer_table[] = {
    {"MatMulInteger", matmul_integer},
    {"QLinearMatMul", qlinear_matmul},
    {"ConvInteger", conv_integer, conv_attributes},
    {"QLinearConv", qlinear_conv, conv_attributes},
};

}  // namespace

Expr integer_matmul(const Quantized& left, const Quantized& right, const Expr& bias) {
  check_factors(left, right);
  const auto is_packable = [&](const Expr& list) {
    return !list || (is_constant(list) && list.rank() <= left.integers.rank() &&
                     is_per_channel(list, -1, right.integers.size(1)));
  };
  if (can_be_packed(left, right) && is_single(left.scale) && is_packable(right.scale)) {
    return is_packable(bias) ? packed_product(left, right, bias, DataType::f32)
                             : packed_product(left, right, {}, DataType::f32) + as_f32(bias);
  }
  const Expr sums = product_sums(left, right, DataType::f32);
  const Expr scales = times(per_row(as_f32(left.scale)), per_column(as_f32(right.scale)));
  const Expr scaled = scales ? sums * expand(scales, sums.shape()) : sums;
  return bias ? scaled + as_f32(bias) : scaled;
}

Expr dequantized_matmul(const Expr& left, const Expr& right, const Expr& bias) {
  const std::optional<Quantized> weights = weights_behind(right, 1);
  const std::optional<Quantized> rows =
      weights && right.rank() == 2 ? activations_behind(left) : std::nullopt;
  return rows ? integer_matmul(*rows, *weights, bias) : Expr();
}

Expr dequantized_conv(const ConvSpec& spec, const Expr& x, const Expr& weight, const Expr& bias) {
  if (spec.transposed || spec.groups < 1 || spec.groups > spec.in_channels || is_narrow(spec))
    return {};
  const std::optional<Quantized> weights = weights_behind(weight, 0);
  const std::optional<Quantized> images = weights ? activations_behind(x) : std::nullopt;
  return images ? integer_conv(spec, *images, *weights, bias, DataType::f32) : Expr();
}

Expr folded_into_integer_layer(const Call& c, std::size_t place, ScalarFunction function,
                               const Expr& operand) {
  const Builder::Origin* origin = FusableLayer::find(c, place);
  if (origin == nullptr) return {};
  FusableLayer layer(*origin, c[place]);
  const bool is_folded = function == ScalarFunction::add
                             ? layer.add(operand)
                             : function == ScalarFunction::multiply && layer.multiply(operand);
  return is_folded ? layer.finish() : Expr();
}

Expr with_bias(const Call& c, std::size_t place, const Expr& bias) {
  if (!bias) return c[place];
  const Expr layer = folded_into_integer_layer(c, place, ScalarFunction::add, bias);
  return layer ? layer : c[place] + bias;
}

Operators integer_layer_operators() { return integer_layer_table; }

}  // namespace treadle::onnx
