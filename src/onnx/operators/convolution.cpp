#include "onnx/operators/convolution.hpp"

#include <algorithm>

#include "onnx/operators/integer_layers.hpp"
#include "onnx/operators/windows.hpp"

namespace treadle::onnx {
namespace {

std::vector<Index> kernel_of(const Expr& weight) {
  std::vector<Index> kernel;
  for (int axis = 2; axis < weight.rank(); ++axis) kernel.push_back(weight.size(axis).fixed());
  return kernel;
}

Index groups_of(const Call& c) {
  const Index groups = c.integer("group", 1);
  if (groups < 1 || groups > max_elements)
    refuse("the attribute group is ", groups, ", expected 1 to 2^48");
  return groups;
}

ConvSpec spec_with(const Call& c, const WindowAttributes& window, Index in_channels,
                   Index out_channels) {
  return {.in_channels = in_channels,
          .out_channels = out_channels,
          .kernel = window.kernel,
          .stride = window.stride,
          .dilation = window.dilation,
          .padding = window.before,
          .padding_end = window.after,
          .groups = groups_of(c)};
}

Expr add_conv(const Call& c, ConvSpec spec, const Expr& bias) {
  if (Expr on_integers = dequantized_conv(spec, c[0], c[1], bias)) return on_integers;
  // Winograd's weights are five times as large, which so few pixels do not repay.
  constexpr Index fewest_winograd_pixels = 100;
  const std::optional<Index> pixels = product(std::span(c[0].shape()).subspan(2)).known();
  spec.winograd = c[1].constant() != nullptr && (!bias || bias.constant() != nullptr) &&
                  pixels.value_or(fewest_winograd_pixels) >= fewest_winograd_pixels;
  spec.math = c.math_beside_integers(c[0].type());
  spec.quantize = c.options().quantize;
  return c.builder().add(ConvOp{spec}, {c[0], c[1], bias});
}

Expr conv_transpose(Call& c) {
  const Expr& x = c[0];
  WindowAttributes window(c, x.shape(), kernel_of(c[1]));
  const int axes = window.kernel.rank();
  const Dims extra = window_attribute(c, "output_padding", axes, 0, 0);
  const std::vector<Index> wanted = c.integers("output_shape");
  if (!wanted.empty() && std::ssize(wanted) < axes)
    refuse("output_shape has ", wanted.size(), " sizes, expected ", axes);
  // What the padding does not cut from the extra outputs is added as zeros.
  Ints before(x.rank());
  Ints after(x.rank());
  for (int axis = 0; axis < axes; ++axis) {
    const Index overhang = window.reach(axis) + extra[axis] - window.stride[axis];
    if (!wanted.empty()) {
      const Int total =
          x.size(axis + 2) * window.stride[axis] + overhang - wanted[wanted.size() - axes + axis];
      window.spread_padding(c, axis, larger(total.fixed(), 0));
      window.after[axis] += smaller(total.hint(), 0);
    } else if (c.string("auto_pad", "NOTSET").starts_with("SAME")) {
      window.spread_padding(c, axis, larger(overhang, 0));
      window.after[axis] += smaller(overhang, 0);
    }
    window.after[axis] -= extra[axis];
  }
  ConvSpec spec = spec_with(c, window, c[1].size(0).fixed(), (c[1].size(1) * groups_of(c)).fixed());
  spec.transposed = true;
  spec.output_padding = extra;
  for (int axis = 0; axis < axes; ++axis) {
    const Index added = larger(-window.after[axis], 0);
    spec.padding_end[axis] = larger(window.after[axis], 0);
    spec.output_padding[axis] = smaller(added, window.stride[axis] - 1);
    after[axis + 2] = added - spec.output_padding[axis];
  }
  const Expr bias = c.optional(2);
  if (std::ranges::count(after, 0) == x.rank()) return add_conv(c, spec, bias);
  const Expr result = pad(add_conv(c, spec, {}), before, after, number_like(x, 0));
  return bias ? result + per_channel(bias, x.rank()) : result;
}

constexpr Operator convolution_table[] = {
    {"Conv", [](Call& c) { return add_conv(c, conv_spec_of(c, c[0], c[1]), c.optional(2)); },
     conv_attributes},
    {"ConvTranspose", conv_transpose,
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape output_padding "
     "output_shape pads strides"},
};

}  // namespace

Expr folded_into_conv(const Call& c, ScalarFunction function) {
  const bool scales = function == ScalarFunction::multiply || function == ScalarFunction::divide;
  const bool commutes = function == ScalarFunction::multiply || function == ScalarFunction::add;
  const std::size_t place = commutes && c[0].constant() != nullptr ? 1 : 0;
  const Builder::Origin* origin = c.sole_origin(place);
  const ConvOp* conv = origin != nullptr ? std::get_if<ConvOp>(&origin->operation) : nullptr;
  const Expr& operand = c[1 - place];
  if (conv == nullptr || operand.constant() == nullptr || operand.type() != DataType::f32 ||
      operand.rank() > c[place].rank())
    return {};
  const Index channels = conv->spec.out_channels;
  const Index count = product(operand.shape()).hint();
  const Index channel_axis = 1 - c[place].rank();
  if (count != 1 && (count != channels || operand.rank() < -channel_axis ||
                     operand.size(channel_axis) != channels))
    return {};
  Exprs inputs = origin->inputs;
  Expr& weight = inputs[slot::weight];
  Expr& bias = inputs[slot::bias];
  if (weight.constant() == nullptr || (bias && bias.constant() == nullptr) ||
      (scales && conv->spec.transposed))
    return {};
  const Expr vector = expand(flatten(operand), {channels});
  if (scales) {
    // A factor of zero would make the filters look like masks, and one that is not finite NaN.
    const auto is_usual = [](double factor) {
      return std::abs(factor) > 1e-10 && std::abs(factor) < 1e10;
    };
    if (!std::ranges::all_of(values_of<double>(operand), is_usual)) return {};
    weight = apply(function, {weight, per_channel(vector, weight.rank() + 1)});
  }
  if (bias || !scales) bias = apply(function, {bias ? bias : number_like(vector, 0), vector});
  return c.builder().add(*conv, inputs);
}

ConvSpec conv_spec_of(const Call& c, const Expr& x, const Expr& weight) {
  WindowAttributes window(c, x.shape(), kernel_of(weight));
  window.pad_to_same(c, x.shape());
  return spec_with(c, window, (weight.size(1) * groups_of(c)).fixed(), weight.size(0).fixed());
}

Operators convolution_operators() { return convolution_table; }

}  // namespace treadle::onnx
