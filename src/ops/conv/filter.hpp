#pragma once

#include <utility>

#include "ops/conv/geometry.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// A weight, or its gradient, as a correlation sees it. Each group is an image whose batch is the
/// input channels, whose pixels are the taps, and whose channels are the output channels.
class Filter {
 public:
  Filter(const Correlation& correlation, const Argument& weight) : image_(Image::of(weight)) {
    // The tensor's first axis holds all the groups: of outputs if it gathers, and else of inputs.
    group_stride_ =
        image_.stride[0] * (correlation.scatters ? correlation.inputs : correlation.outputs);
    if (!correlation.scatters) std::swap(image_.stride[0], image_.channel_stride);
  }

  explicit operator bool() const { return static_cast<bool>(image_); }

  Image at(Index group, Index input = 0, Index output = 0) const {
    Image image = image_.from({input, 0, 0, 0}, output);
    if (image) image.data += group * group_stride_ * element_bytes(image.type);
    return image;
  }

  /// The same output of every group, as the channels of one image.
  Image across_groups(Index output) const {
    Image image = at(0, 0, output);
    image.channel_stride = group_stride_;
    return image;
  }

  /// The outputs of all groups as the channels of one image, which a filter that gathers allows.
  Image all_outputs(const Correlation& correlation) const {
    return correlation.outputs == 1 ? across_groups(0) : image_;
  }

 private:
  Image image_;
  Index group_stride_;
};

/// The pixels of a filter's image, for that many input channels.
inline Coordinates filter_size(const Correlation& correlation, Index inputs) {
  return {inputs, correlation.kernel[1], correlation.kernel[2], correlation.kernel[3]};
}

/// Reads a filter in pieces that fit L1, as dense f32 images, which is the first half of packing
/// it.
class FilterPieces {
 public:
  static constexpr Index piece_outputs = 64;

  explicit FilterPieces(const Correlation& correlation)
      : correlation_(correlation), inputs_(larger(16, round_down(128 / correlation.taps(), 16))) {}

  Index scratch_bytes() const {
    return round_up(smaller(inputs_, correlation_.inputs) * correlation_.taps() * stride() * 4,
                    cache_line_bytes);
  }

  /// One phase, which calls `body(group, inputs, outputs, piece)`.
  template <class Body>
  void for_each(Worker& worker, const Filter& filter, const Body& body) const {
    const Correlation& c = correlation_;
    const Index blocks = ceil_div(c.outputs, piece_outputs);
    worker.phase(c.groups * blocks, [&](Index tile) {
      const Index first = tile % blocks * piece_outputs;
      const Range outputs{first, smaller(first + piece_outputs, c.outputs)};
      for (Index input = 0; input < c.inputs; input += inputs_) {
        const Range inputs{input, smaller(input + inputs_, c.inputs)};
        const Coordinates size = filter_size(c, inputs.size());
        const Image piece = Image::dense(worker.own_scratch(), size, stride());
        Source{filter.at(tile / blocks, input, first)}.copy(*c.kernels, size, outputs.size(), piece,
                                                            c.rounding());
        body(tile / blocks, inputs, outputs, piece);
      }
    });
  }

 private:
  Index stride() const { return spread_stride(smaller(piece_outputs, correlation_.outputs)); }

  const Correlation& correlation_;
  Index inputs_;
};

}  // namespace treadle
