// The input that one phase of a box reads: in place, or copied into scratch as channels-last pixels
// with their padding. A copy holds each input once, and is no im2col buffer.
#pragma once

#include "ops/conv/geometry.hpp"

namespace treadle {

/// Output o takes its tap t from position `first + o * stride + t * dilation` of the image.
struct Patch {
  static Patch in_place(const Image& image, const Coordinates& size, const Windows& windows);

  /// Whether windows stay inside an image of this size, and so meet no padding.
  static bool is_inside(const Windows& windows, const Coordinates& size);

  /// The size of a copy.
  static Coordinates copy_size(const Windows& windows);

  struct Format {
    AStage stage;
    Index pixel_stride;
    Index written_channels = 0;  ///< Those past the source's are zeros.

    Index pixel_bytes() const { return pixel_stride * element_bytes(stage.type()); }
  };

  static Patch copy(const KernelTable& kernels, const Source& source, const Coordinates& size,
                    Index channels, const Windows& windows, const Format& format,
                    std::byte* scratch);

  /// In bytes from the image's corner, with any padding. Tap 0 of output o is at `output_bytes(o)`.
  Index output_bytes(const Coordinates& output) const {
    Coordinates at{};
    for (int axis = 0; axis < pixel_axes; ++axis)
      at[axis] = first[axis] + output[axis] * stride[axis];
    return image.offset(at) * element_bytes(image.type);
  }
  Index tap_bytes(const Coordinates& tap) const {
    return image.offset({0, tap[1] * dilation[1], tap[2] * dilation[2], tap[3] * dilation[3]}) *
           element_bytes(image.type);
  }
  /// The image, with strides that lead from one output to the next.
  Image steps() const {
    Image stepped = image;
    for (int axis = 0; axis < pixel_axes; ++axis) stepped.stride[axis] *= stride[axis];
    return stepped;
  }
  Index position_bytes() const { return image.stride[3] * element_bytes(image.type); }

  Image image;
  Coordinates size;
  Coordinates first;
  Coordinates stride;
  Coordinates dilation;
};

/// The part of an image of this size that a box reads, to prefetch.
PrefetchRange range_read_by(const Correlation& correlation, const Box& box, const Image& image,
                            const Coordinates& size, Index channels);

/// Boxes of up to `pixels` outputs, or fewer if copies of their patches would pass `patch_pixels`.
Boxes boxes_for_patches(const Correlation& correlation, const Coordinates& size, Index pixels,
                        Index widest, Index patch_pixels);

}  // namespace treadle
