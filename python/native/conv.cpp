#include "treadle/conv.hpp"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "base/fail.hpp"
#include "base/types.hpp"
#include "bindings.hpp"
#include "conv_spec.hpp"
#include "layer.hpp"

namespace treadle::python {
namespace {

using PackedConv = Packed<Conv>;

Index parse_groups(nb::handle value) {
  std::int32_t groups = 0;
  if (!nb::try_cast(value, groups) || groups < 1) {
    fail("groups is ", nb::repr(value).c_str(), ", expected a positive integer");
  }
  return groups;
}

}  // namespace

ConvSpec conv_spec(const TensorView& weight, const nb::tuple& form, nb::handle activation,
                   Math math, DataType output_type) {
  const int axes = weight.shape.rank() - 2;
  if (axes < 1 || axes > 3) {
    fail("weight has ", weight.shape.rank(),
         " axes, expected 3, 4 or 5: two of channels, then the kernel");
  }
  const Index groups = parse_groups(form[5]);
  ConvSpec spec{.out_channels = weight.shape[0],
                .kernel = Dims(std::span(weight.shape.begin() + 2, weight.shape.end())),
                .stride = parse_axes(form[0], "stride", axes),
                .dilation = parse_axes(form[1], "dilation", axes),
                .padding = parse_axes(form[2], "padding", axes),
                .padding_end = parse_axes(form[3], "padding_end", axes),
                .output_padding = parse_axes(form[4], "output_padding", axes),
                .groups = groups,
                .transposed = static_cast<bool>(nb::bool_(form[6])),
                .activation = parse_activation(activation),
                .weight_type = weight.type,
                .math = math,
                .output_type = output_type,
                .winograd = static_cast<bool>(nb::bool_(form[7]))};
  if (__builtin_mul_overflow(weight.shape[1], groups, &spec.in_channels)) {
    fail("weight has too many channels for ", groups, " groups");
  }
  if (spec.transposed) std::swap(spec.in_channels, spec.out_channels);
  for (int axis = 0; spec.transposed && axis < axes; ++axis) {
    if (spec.output_padding[axis] >= std::max({spec.stride[axis], spec.dilation[axis], Index{1}})) {
      fail("output_padding is ", nb::repr(form[4]).c_str(),
           ", expected less than the stride or the dilation");
    }
  }
  return spec;
}

namespace {

ForwardArrays forward_arrays(const Conv& layer, nb::handle input, nb::handle residual,
                             nb::handle preactivation, nb::handle output) {
  Array images = Array::input(input, "input");
  const Dims shape = layer.output_shape(images.view().shape);
  return {std::move(images), Array::input(residual, "residual"), preactivation, output, shape};
}

nb::object conv(nb::handle input, nb::handle weight, nb::handle bias, const nb::tuple& form,
                nb::handle activation, Math math, nb::handle residual, nb::handle preactivation,
                nb::handle output, nb::handle threads) {
  const Array filters = Array::input(weight, "weight");
  const Array offsets = Array::input(bias, "bias");
  // The output's type is known only once it is made, which takes a layer to tell its shape.
  const DataType likely_type = rounding_of(math);
  ConvSpec spec = conv_spec(filters.view(), form, activation, math, likely_type);
  const Conv likely(spec);
  const ForwardArrays arrays = forward_arrays(likely, input, residual, preactivation, output);
  spec.output_type = arrays.output.view().type;
  return arrays.forward("conv", spec.output_type == likely_type ? likely : Conv(spec),
                        Weights{.weight = filters.view(), .bias = offsets.view()}, threads);
}

PackedConv pack_conv(nb::handle weight, nb::handle bias, const nb::tuple& form,
                     nb::handle activation, Math math, DataType output_type, nb::handle quantize,
                     nb::handle threads) {
  const Array filters = Array::input(weight, "weight");
  ConvSpec spec = conv_spec(filters.view(), form, activation, math, output_type);
  spec.quantize = parse_quantize(quantize);
  return {"pack_conv", Conv(spec), filters, Array::input(bias, "bias"), threads};
}

nb::object packed_conv(nb::handle input, const PackedConv& packed, nb::handle residual,
                       nb::handle preactivation, nb::handle output, nb::handle threads) {
  return forward_arrays(packed.layer, input, residual, preactivation, output)
      .forward("packed_conv", packed.layer, packed.weights, threads);
}

/// A frozen module's call, or None if its input is not plain.
nb::object frozen_conv(nb::handle input, const PackedConv& packed, nb::handle allocator,
                       nb::handle threads) {
  if (!is_plain_tensor(input)) return nb::none();
  return forward_arrays(packed.layer, input, nb::none(), nb::none(), allocator)
      .forward_frozen("packed_conv", packed, threads);
}

/// Without `input`, the target for its gradient must be an array.
nb::tuple conv_backward(nb::handle output_gradient, nb::handle input, nb::handle weight,
                        const nb::tuple& form, nb::handle activation, Math math,
                        nb::handle preactivation, const nb::tuple& targets, bool accumulate,
                        nb::handle threads) {
  const BackwardArrays arrays{.output_gradient = Array::input(output_gradient, "output_gradient"),
                              .input = Array::input(input, "input"),
                              .weight = Array::input(weight, "weight"),
                              .preactivation = Array::input(preactivation, "preactivation")};
  const ConvSpec spec =
      conv_spec(arrays.weight.view(), form, activation, math, arrays.output_gradient.view().type);
  return arrays.backward("conv_backward", Conv(spec), targets, arrays.input.view().shape,
                         arrays.weight.view().shape, spec.out_channels, accumulate, threads);
}

}  // namespace

void bind_conv(nb::module_& module) {
  PackedConv::bind(module, "PackedConv", "A convolution's weights, made by `pack_conv`.");
  define(module, "conv", &conv);
  define(module, "pack_conv", &pack_conv);
  define(module, "packed_conv", &packed_conv);
  define(module, "frozen_conv", &frozen_conv);
  define(module, "conv_backward", &conv_backward);
}

}  // namespace treadle::python
