#include "conv_case.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "support/compare.hpp"
#include "support/reference.hpp"

namespace treadle::test {
namespace {

constexpr double winograd_accuracy = 2e-5;

/// Crowded around the edges of vectors, panels, chunks and blocks.
Index draw_channels(Random& random) {
  if (random.one_in(60)) return 0;
  return random.pick({random.between(1, 8), random.between(5, 40), 8 * random.between(1, 8),
                      16 * random.between(1, 5) + random.between(-1, 1), random.between(60, 140),
                      64 * random.between(2, 12) + random.between(-1, 1)});
}

Index draw_length(Random& random, int axes) {
  if (random.one_in(60)) return 0;
  const Index longest = axes == 1 ? 3000 : axes == 2 ? 150 : 30;
  return random.pick({random.between(1, 4), random.between(3, 16), random.between(7, 30),
                      random.between(1, longest)});
}

void draw_axis(Random& random, ConvKind kind, int axis, ConvSpec& spec) {
  const int axes = spec.kernel.rank();
  Index& kernel = spec.kernel[axis];
  kernel = random.pick<Index>({1, 2, 3, 3, 3, 4, 5, 7});
  if (kind == ConvKind::pointwise) kernel = 1;
  if (kind == ConvKind::many_taps)
    kernel = random.between(4, axes == 1 ? 400 : 54 / axes / axes + 6);
  if (kind == ConvKind::winograd && axis > axes - 3) {
    kernel = axis == axes - 2 && random.one_in(8) ? 1 : 3;
  }
  const bool is_bare = kind == ConvKind::pointwise && !random.one_in(8);
  const bool is_dense = is_bare || kind == ConvKind::winograd;
  spec.stride[axis] = is_dense ? 1 : random.pick<Index>({1, 1, 1, 2, 2, 3, random.between(4, 9)});
  spec.dilation[axis] = is_dense ? 1 : random.pick<Index>({1, 1, 1, 1, 2, random.between(3, 12)});
  const Index half = (kernel - 1) * spec.dilation[axis] / 2;
  const auto padding = [&] {
    return is_bare ? 0 : random.pick<Index>({0, half, half, random.between(0, 2 * half + 6)});
  };
  spec.padding[axis] = padding();
  spec.padding_end[axis] = random.one_in(3) ? padding() : spec.padding[axis];
  const Index extra = std::max(spec.stride[axis], spec.dilation[axis]) - 1;
  spec.output_padding[axis] = spec.transposed ? random.between(0, extra) : 0;
}

void draw_groups(Random& random, ConvKind kind, ConvSpec& spec) {
  Index inputs = draw_channels(random);
  Index outputs = draw_channels(random);
  spec.groups = random.one_in(4) ? random.between(2, 4) : 1;
  spec.algorithm = random.pick({ConvAlgorithm::automatic, ConvAlgorithm::direct});
  const auto prefer = [&](ConvAlgorithm algorithm) {
    spec.algorithm = random.pick({algorithm, algorithm, algorithm, ConvAlgorithm::automatic});
  };
  if (kind == ConvKind::first_layer) {
    spec.groups = 1;
    (spec.transposed ? outputs : inputs) = random.between(1, 4);
  } else if (kind == ConvKind::depthwise) {
    spec.groups = std::max<Index>(inputs, 1);
    inputs = 1;
    outputs = random.pick<Index>({1, 1, 1, 2, 3, random.between(4, 40)});
    prefer(ConvAlgorithm::depthwise);
  } else if (kind == ConvKind::narrow_groups) {
    spec.groups = random.between(1, 36);
    inputs = random.pick<Index>({2, 4, 8, random.between(2, 16)});
    outputs = random.pick({inputs, random.between(1, 16)});
    prefer(ConvAlgorithm::depthwise);
  } else if (kind == ConvKind::winograd && inputs > 0 && outputs > 0) {
    prefer(ConvAlgorithm::winograd);
  }
  spec.in_channels = spec.groups * inputs;
  spec.out_channels = spec.groups * outputs;
}

bool is_affordable(const ConvGeometry& geometry, Index max_multiply_adds) {
  const ConvSpec& spec = geometry.spec;
  const Dims output = conv_output_shape(spec, geometry.input);
  if (std::ranges::min(spatial_sizes(output)) < 1) return false;
  const auto pixels = [](const Dims& shape) {
    return std::max<Index>(shape[0], 1) * element_count(spatial_sizes(shape));
  };
  const Index weights = element_count(conv_weight_shape(spec));
  // Filling and checking an element costs as much as many multiply-adds.
  const Index elements = pixels(geometry.input) * (spec.in_channels + 1) +
                         pixels(output) * (spec.out_channels + 1) + weights;
  const Index per_pixel = weights + (spec.groups * 4 + 16) * element_count(spec.kernel);
  return pixels(spec.transposed ? geometry.input : output) * per_pixel + 80 * elements <=
         max_multiply_adds;
}

bool may_use_winograd(const ConvSpec& spec) {
  if (spec.algorithm != ConvAlgorithm::automatic) return spec.algorithm == ConvAlgorithm::winograd;
  const int axes = spec.kernel.rank();
  return spec.winograd && axes > 1 && spec.kernel[axes - 2] == 3 && spec.kernel[axes - 1] == 3 &&
         element_count(spec.stride) * element_count(spec.dilation) == 1;
}

}  // namespace

ConvGeometry ConvGeometry::draw(Random& random, ConvKind kind, Index max_multiply_adds) {
  Dims sizes = random.pick({Dims{0}, Dims{0, 0}, Dims{0, 0}, Dims{0, 0, 0}});
  ConvSpec spec{0, 0, sizes, sizes, sizes, sizes, sizes, sizes};
  spec.transposed = random.one_in(3);
  const bool is_empty = random.one_in(40);
  while (true) {
    draw_groups(random, kind, spec);
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      draw_axis(random, kind, axis, spec);
      sizes[axis] = draw_length(random, sizes.rank());
    }
    const Index batch = is_empty ? 0 : random.pick<Index>({1, 1, 2, 3, random.between(4, 40)});
    const ConvGeometry geometry{spec, image_shape(batch, spec.in_channels, sizes)};
    if (is_affordable(geometry, max_multiply_adds)) return geometry;
  }
}

ConvGeometry ConvGeometry::draw(Random& random, Index max_multiply_adds) {
  const Index kind = random.between(0, static_cast<Index>(ConvKind::winograd));
  return draw(random, static_cast<ConvKind>(kind), max_multiply_adds);
}

Tensor output_image(Random& random, const Dims& shape, DataType type, ImageLayout layout) {
  using enum ImageLayout;
  if (layout == mixed) layout = random.pick({channels_last, channels_first, any});
  if (layout == any) return random.output(shape, type);
  return {shape, type,
          layout == channels_last ? channels_last_strides(shape) : dense_strides(shape),
          random.edge()};
}

Tensor input_image(Random& random, const Dims& shape, DataType type, ImageLayout layout,
                   double deviation) {
  if (layout == ImageLayout::any) return random.input(shape, type, deviation);
  return output_image(random, shape, type, layout)
      .assign(random.values(element_count(shape), deviation));
}

ConvCase::ConvCase(Random& random, const ConvGeometry& geometry)
    : spec(geometry.spec),
      layout(random.pick({ImageLayout::channels_last, ImageLayout::channels_last,
                          ImageLayout::channels_first, ImageLayout::any, ImageLayout::mixed})),
      mixes_types(random.one_in(2)) {
  // Plain f32 tensors are read and written in place, so they come up often.
  spec.activation = random.one_in(3) ? Activation{} : random.activation();
  spec.math = random.one_in(3) ? Math::f32 : random.math();
  spec.weight_type = draw_type(random);
  spec.output_type = draw_type(random);
  draw_tensors(random, geometry.input);
  if (random.one_in(3)) bias = {};
  if (random.one_in(3)) residual = input_image(random, output_shape(), draw_type(random), layout);
}

ConvCase::ConvCase(Random& random, const ConvGeometry& geometry, ImageLayout image_layout)
    : spec(Conv(geometry.spec).spec()), layout(image_layout) {
  draw_tensors(random, geometry.input);
}

void ConvCase::draw_tensors(Random& random, const Dims& shape) {
  input = input_image(random, shape, draw_type(random), layout);
  weight = input_image(random, conv_weight_shape(spec), spec.weight_type, ImageLayout::mixed,
                       1 / root(spec.in_channels / spec.groups * element_count(spec.kernel)));
  bias = random.input({spec.out_channels}, draw_type(random));
}

std::string ConvCase::description() const {
  return join(spec.transposed ? "transposed, " : "", "input ", describe(input), ", weight ",
              describe(weight), ", bias ", describe(bias), ", residual ", describe(residual),
              ", groups ", spec.groups, ", stride ", spec.stride, ", dilation ", spec.dilation,
              ", padding ", spec.padding, spec.padding_end, spec.output_padding, ", math ",
              spec.math, ", activation ", spec.activation, ", algorithm ",
              static_cast<int>(spec.algorithm));
}

Tensor ConvCase::new_output(Random& random) const {
  return output_image(random, output_shape(), spec.output_type, layout);
}

void ConvCase::forward(Form form, const Tensor& output, const Context& context,
                       const Tensor& preactivation) const {
  const Conv conv(spec);
  const Extras extras{.residual = residual.view(), .preactivation = preactivation.view()};
  if (form == Form::plain) {
    conv.forward(input.view(), Weights{weight.view(), bias.view()}, output.view(), context, extras);
    return;
  }
  const GuardedBuffer memory = nan_buffer(conv.packed_bytes());
  const PackedWeights packed = conv.pack_into(memory.bytes(), weight.view(), bias.view(), context);
  conv.forward(input.view(), packed, output.view(), context, extras);
}

Values ConvCase::expected_preactivation() const {
  return ConvReference(spec, input.shape())
      .preactivation(factor(input, spec.math), factor(weight, spec.math), bias.values(),
                     residual.values());
}

void ConvCase::expect_close(const char* name, const Tensor& result, const Values& expected,
                            DataType rounding, double typical) const {
  if (!result.given()) return;
  const double tolerance =
      std::max(accuracy(result.type(), rounding), may_use_winograd(spec) ? winograd_accuracy : 0);
  EXPECT_TRUE(is_close(result.values(), expected, tolerance, typical))
      << name << ' ' << describe(result);
  EXPECT_TRUE(result.written_exactly()) << name << ' ' << describe(result);
}

void ConvCase::expect_forward(const Tensor& output, const Tensor& preactivation) const {
  Values expected = expected_preactivation();
  const DataType rounding = may_round(spec.math) ? DataType::bf16 : DataType::f32;
  // An activation that saturates shrinks the results, but not the error that fast-math feeds it.
  const double typical = may_round(spec.math) ? std::max(largest_magnitude(expected), 1.0) : 1;
  expect_close("preactivation", preactivation, expected, rounding, typical);
  if (spec.activation != Activation{}) {
    for (double& value : expected) value = activate(spec.activation, value);
  }
  expect_close("output", output, expected, rounding, typical);
}

void ConvCase::check_all_passes(Random& random) const {
  ConvBackwardCase pass(random, *this);
  SCOPED_TRACE(pass.description());
  for (const Form form : {Form::plain, Form::packed}) {
    const Tensor output = new_output(random);
    forward(form, output);
    expect_forward(output);
  }
  pass.run();
  pass.expect_gradients();
}

ConvBackwardCase::ConvBackwardCase(Random& random, ConvCase forward_case, Index wanted,
                                   bool accumulating)
    : BackwardPass(std::move(forward_case), accumulating) {
  output_gradient =
      input_image(random, layer.output_shape(), layer.draw_type(random), layer.layout);
  const Dims& output = output_gradient.shape();
  if (layer.spec.activation != Activation{}) {
    preactivation = input_image(random, output, layer.draw_type(random), layer.layout, 2);
  }
  const auto output_if = [&](Wanted gradient, const Dims& shape, ImageLayout layout) {
    if ((wanted & gradient) == 0) return Tensor();
    return output_image(random, shape, layer.draw_type(random), layout);
  };
  input_gradient = output_if(of_input, layer.input.shape(), layer.layout);
  weight_gradient = output_if(of_weight, layer.weight.shape(), ImageLayout::mixed);
  bias_gradient = output_if(of_bias, {output[1]}, ImageLayout::any);
  residual_gradient = output_if(of_residual, output, layer.layout);
  draw_old_gradients(random);
}

void ConvBackwardCase::expect_gradients() const {
  const ConvSpec& spec = layer.spec;
  const ConvReference reference(spec, layer.input.shape());
  Values inner = expected_preactivation_gradient();

  const auto pixels = [](const Dims& shape) {
    return shape[0] * element_count(spatial_sizes(shape));
  };
  const Index output_pixels = pixels(output_gradient.shape());
  expect_result("residual gradient", residual_gradient, inner, DataType::f32, 1);
  expect_result("bias gradient", bias_gradient,
                plus(reference.bias_gradient(inner), old_bias_gradient), DataType::f32,
                root(output_pixels));

  // After an activation, a value near a tie may round the other way than it does here.
  const DataType rounding =
      may_round(spec.math) || preactivation.given() ? rounding_in(spec.math) : DataType::f32;
  if (!may_round(spec.math) && rounding_in(spec.math) != DataType::f32)
    inner = rounded(std::move(inner), rounding_in(spec.math));
  if (input_gradient.given()) {
    layer.expect_close("input gradient", input_gradient,
                       reference.input_gradient(inner, factor(layer.weight, spec.math)), rounding,
                       root(spec.out_channels) / root(spec.in_channels));
  }
  if (weight_gradient.given()) {
    Values sums = reference.weight_gradient(inner, factor(layer.input, spec.math));
    layer.expect_close("weight gradient", weight_gradient,
                       plus(std::move(sums), old_weight_gradient), rounding,
                       root(std::min(output_pixels, pixels(layer.input.shape()))));
  }
}

TightContext::TightContext(Random& random, const ConvCase& layer, Pass pass)
    : executor(random.workers(), Schedule::in_turn) {
  const std::size_t bytes =
      Conv(layer.spec).scratch_bytes(layer.input.shape(), executor.concurrency(), pass);
  const Index spare = random.between(0, 3);
  scratch = nan_buffer(bytes + spare, random.edge());
}

}  // namespace treadle::test
