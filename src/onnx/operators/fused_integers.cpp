// ONNX Runtime's operators on quantised tensors. Those without weights compute in f32.
#include "onnx/operators/integer_layers.hpp"

namespace treadle::onnx {
namespace {

void check_one_scale(const Call& c, std::size_t scale) {
  if (!is_single(c[scale]) || !is_single(c.optional(scale + 1)))
    refuse("input ", scale, " or the next has several values, expected one scale and zero point");
}

/// Of that input, which its scale and its zero point follow.
Expr values_at(const Call& c, std::size_t index) {
  check_one_scale(c, index + 1);
  return dequantize({c[index], c[index + 1], c.optional(index + 2)});
}

/// By the scale at that input, and the zero point after it.
Expr rounded_by(const Call& c, std::size_t scale, const Expr& x, DataType type) {
  check_one_scale(c, scale);
  return quantize(x, c[scale], c.optional(scale + 1), type);
}

template <Expr (*Function)(const Call&, const Expr&)>
Expr on_values(Call& c) {
  return rounded_by(c, 3, Function(c, values_at(c, 0)), c[0].type());
}

template <ScalarFunction Function>
Expr on_two_values(Call& c) {
  return rounded_by(c, 6, apply(Function, {values_at(c, 0), values_at(c, 3)}), c[0].type());
}

Expr sigmoid_of(const Call& /*c*/, const Expr& x) { return activate(x, Activation::sigmoid()); }

Expr leaky_relu_of(const Call& c, const Expr& x) { return leaky_relu(x, c.real("alpha", 0.01F)); }

Expr softmax_by_opset(const Call& c, const Expr& x) {
  const int axis = checked_axis(c.integer("axis", -1), x.rank());
  return c.integer("opset") >= 13 ? softmax(x, axis)
                                  : reshape(softmax(as_matrix(x, axis), -1), x.shape());
}

template <bool IsGlobal>
Expr average_pool_of(const Call& c, const Expr& x) {
  const Index channel_axis = c.integer("channels_last", 0) != 0 ? -1 : 1;
  Call pooling = c.on({move_axis(x, channel_axis, 1)});
  const Operator* op = find_operator(IsGlobal ? "GlobalAveragePool" : "AveragePool");
  return move_axis(op->translate(pooling), 1, channel_axis);
}

Expr qlinear_concat(Call& c) {
  const std::size_t count = c.inputs().size();
  if (count < 5 || count % 3 != 2) refuse("there are ", count, " inputs, expected 2 and triples");
  Exprs parts;
  for (std::size_t index = 2; index < count; index += 3)
    parts.push_back(rounded_by(c, 0, values_at(c, index), c[1].type()));
  return concat(parts, c.integer("axis"));
}

Expr quantized_gemm(Call& c) {
  const auto factor = [&](std::size_t index, std::string_view transposes) {
    if (c[index].rank() != 2)
      fail("a factor has shape ", hints_of(c[index].shape()), ", expected a matrix");
    return c.integer(transposes, 0) != 0 ? transpose(c[index]) : c[index];
  };
  check_one_scale(c, 1);
  Expr scales = reshape(c[1], {}) * c.real("alpha", 1) * c[4];
  const bool rounds = static_cast<bool>(c.optional(7));
  if (rounds) {
    check_one_scale(c, 7);
    scales = scales / reshape(c[7], {});
  }
  const Expr result = integer_matmul({factor(0, "transA"), {}, c.optional(2)},
                                     {factor(3, "transB"), scales, c.optional(5)},
                                     c.optional(6) ? cast(c[6], DataType::f32) * scales : Expr());
  return rounds ? quantize(result, {}, c[8], c[8].type()) : result;
}

Expr dynamic_quantize_matmul(Call& c) {
  return integer_matmul(quantize_dynamically(c[0]), {c[1], c[2], c.optional(3)}, c.optional(4));
}

Expr matmul_integer_to_float(Call& c) {
  // ONNX Runtime's own optimiser may put the scales in either order.
  const bool are_swapped = !is_single(c[2]) && is_single(c[3]);
  const Expr result = integer_matmul({c[0], c[are_swapped ? 3 : 2], c.optional(4)},
                                     {c[1], c[are_swapped ? 2 : 3], c.optional(5)}, c.optional(6));
  return cast(result, c[2].type());
}

constexpr Operator fused_integer_table[] = {
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
    {"com.microsoft.QGemm", quantized_gemm, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", on_two_values<ScalarFunction::add>},
    {"com.microsoft.QLinearMul", on_two_values<ScalarFunction::multiply>},
    {"com.microsoft.QLinearSigmoid", on_values<sigmoid_of>},
    {"com.microsoft.QLinearLeakyRelu", on_values<leaky_relu_of>, "alpha"},
    {"com.microsoft.QLinearSoftmax", on_values<softmax_by_opset>, "axis opset"},
    {"com.microsoft.QLinearGlobalAveragePool", on_values<average_pool_of<true>>, "channels_last"},
    {"com.microsoft.QLinearAveragePool", on_values<average_pool_of<false>>,
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode channels_last count_include_pad "
     "kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", qlinear_concat, "axis"},
};

}  // namespace

Operators fused_integer_operators() { return fused_integer_table; }

}  // namespace treadle::onnx
