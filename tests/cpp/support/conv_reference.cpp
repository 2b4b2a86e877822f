#include "support/conv_reference.hpp"

#include <algorithm>
#include <array>

namespace treadle::test {
namespace {

Index pixel_count(const Dims& shape) { return element_count(spatial_sizes(shape)); }

/// Swaps the last two axes of [any, rows, columns].
Values swap_last_axes(const Values& values, Index rows, Index columns) {
  Values result(values.size());
  for (Index first = 0; first < std::ssize(values); first += rows * columns) {
    for (Index m = 0; m < rows; ++m) {
      for (Index n = 0; n < columns; ++n) {
        result[first + n * rows + m] = values[first + m * columns + n];
      }
    }
  }
  return result;
}

}  // namespace

Dims image_shape(Index batch, Index channels, const Dims& spatial) {
  std::array<Index, Dims::max_rank> shape{batch, channels};
  std::ranges::copy(spatial, shape.begin() + 2);
  return Dims(std::span(shape).first(2 + spatial.rank()));
}

Dims spatial_sizes(const Dims& shape) { return Dims(std::span(shape.begin() + 2, shape.end())); }

Dims channels_last_strides(const Dims& shape) {
  Dims strides = shape;
  strides[1] = 1;
  strides[0] = std::max<Index>(shape[1], 1);
  for (int axis = shape.rank() - 1; axis >= 2; --axis) {
    strides[axis] = strides[0];
    strides[0] *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

Dims conv_output_shape(const ConvSpec& spec, const Dims& input) {
  Dims sizes = spatial_sizes(input);
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    const Index reach = spec.dilation[axis] * (spec.kernel[axis] - 1) + 1;
    const Index excess = reach - spec.padding[axis] - spec.padding_end[axis];
    Index& size = sizes[axis];
    if (!spec.transposed) {
      size = size < excess ? 0 : (size - excess) / spec.stride[axis] + 1;
    } else if (size > 0) {
      size = (size - 1) * spec.stride[axis] + excess + spec.output_padding[axis];
    }
  }
  return image_shape(input[0], spec.out_channels, sizes);
}

Dims conv_weight_shape(const ConvSpec& spec) {
  return spec.transposed
             ? image_shape(spec.in_channels, spec.out_channels / spec.groups, spec.kernel)
             : image_shape(spec.out_channels, spec.in_channels / spec.groups, spec.kernel);
}

ConvReference::ConvReference(const ConvSpec& spec, const Dims& input)
    : spec_(spec),
      output_(conv_output_shape(spec, input)),
      source_(spec.transposed ? output_ : input),
      target_(spec.transposed ? input : output_),
      links_{{0, 0, 0}} {
  for (int axis = 0; axis < spec.kernel.rank(); ++axis) {
    const Index sources = source_[axis + 2];
    const Index targets = target_[axis + 2];
    std::vector<Link> longer;
    for (const Link& link : links_) {
      for (Index target = 0; target < targets; ++target) {
        for (Index tap = 0; tap < spec.kernel[axis]; ++tap) {
          const Index source =
              target * spec.stride[axis] + tap * spec.dilation[axis] - spec.padding[axis];
          if (source < 0 || source >= sources) continue;
          longer.push_back({link.tap * spec.kernel[axis] + tap, link.source * sources + source,
                            link.target * targets + target});
        }
      }
    }
    links_ = std::move(longer);
  }
}

Values ConvReference::solve(Part wanted, const Values& source, const Values& target,
                            const Values& weight) const {
  const std::array shapes = {source_, target_, conv_weight_shape(spec_)};
  const std::array given = {&source, &target, &weight};
  // Channels last, so that the inner loop is contiguous.
  std::array<Values, 3> parts;
  std::array<Index, 3> pixels{};
  for (const Part part : {source_part, target_part, weight_part}) {
    pixels[part] = pixel_count(shapes[part]);
    parts[part] = part == wanted ? Values(element_count(shapes[part]))
                                 : swap_last_axes(*given[part], shapes[part][1], pixels[part]);
  }
  const Index sources = source_[1] / spec_.groups;
  const Index targets = target_[1] / spec_.groups;
  for (Index image = 0; image < source_[0]; ++image) {
    for (const Link& link : links_) {
      double* x =
          parts[source_part].data() + (image * pixels[source_part] + link.source) * source_[1];
      double* y =
          parts[target_part].data() + (image * pixels[target_part] + link.target) * target_[1];
      for (Index group = 0, channel = 0; group < spec_.groups; ++group, x += sources) {
        for (Index end = channel + targets; channel < end; ++channel) {
          double* w =
              parts[weight_part].data() + (channel * pixels[weight_part] + link.tap) * sources;
          double value = y[channel];
          if (wanted == target_part) {
            for (Index i = 0; i < sources; ++i) value += x[i] * w[i];
            y[channel] = value;
          } else if (wanted == source_part) {
            for (Index i = 0; i < sources; ++i) x[i] += value * w[i];
          } else {
            for (Index i = 0; i < sources; ++i) w[i] += value * x[i];
          }
        }
      }
    }
  }
  return swap_last_axes(parts[wanted], pixels[wanted], shapes[wanted][1]);
}

Values ConvReference::preactivation(const Values& input, const Values& weight, const Values& bias,
                                    const Values& residual) const {
  Values sums = spec_.transposed ? solve(source_part, {}, input, weight)
                                 : solve(target_part, input, {}, weight);
  const Index pixels = pixel_count(output_);
  for (Index i = 0; i < std::ssize(sums); ++i) {
    if (!bias.empty()) sums[i] += bias[i / pixels % output_[1]];
    if (!residual.empty()) sums[i] += residual[i];
  }
  return sums;
}

Values ConvReference::input_gradient(const Values& gradient, const Values& weight) const {
  return spec_.transposed ? solve(target_part, gradient, {}, weight)
                          : solve(source_part, {}, gradient, weight);
}

Values ConvReference::weight_gradient(const Values& gradient, const Values& input) const {
  return spec_.transposed ? solve(weight_part, gradient, input, {})
                          : solve(weight_part, input, gradient, {});
}

Values ConvReference::bias_gradient(const Values& gradient) const {
  Values sums(output_[1]);
  const Index pixels = pixel_count(output_);
  for (Index i = 0; i < std::ssize(gradient); ++i) sums[i / pixels % output_[1]] += gradient[i];
  return sums;
}

}  // namespace treadle::test
