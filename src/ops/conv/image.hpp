// A tensor as convolution sees it: four axes of pixels (batch, depth, height, width), then
// channels. One and two dimensions are three with axes of size 1. Weights are images too: see
// filter.hpp.
#pragma once

#include <array>

#include "base/checks.hpp"
#include "base/memory.hpp"
#include "kernels/kernels.hpp"
#include "ops/product/a_stage.hpp"
#include "ops/product/product.hpp"

namespace treadle {

inline constexpr int pixel_axes = 4;
/// A position, a size or a stride for each axis of pixels.
using Coordinates = std::array<Index, pixel_axes>;

inline Index volume(const Coordinates& size) { return size[0] * size[1] * size[2] * size[3]; }

/// The sizes of the pixel axes of [batch, channels, spatial axes...].
Coordinates pixel_sizes(const Dims& shape);

struct Image {
  /// Of a checked tensor of [batch, channels, spatial axes...]. Absent if that is.
  static Image of(const Argument& tensor);
  /// Dense and channels last, in scratch.
  static Image dense(std::byte* data, const Coordinates& size, Index pixel_stride,
                     DataType type = DataType::f32);

  explicit operator bool() const { return data != nullptr; }
  bool has_f32_pixels() const { return type == DataType::f32 && channel_stride == 1; }

  /// In elements.
  Index offset(const Coordinates& at) const {
    return at[0] * stride[0] + at[1] * stride[1] + at[2] * stride[2] + at[3] * stride[3];
  }
  float* floats(const Coordinates& at = {}) const {
    return reinterpret_cast<float*>(data) + offset(at);
  }

  /// The image whose corner is that pixel and channel.
  Image from(const Coordinates& at, Index channel = 0) const {
    Image part = *this;
    if (data != nullptr) part.data += (offset(at) + channel * channel_stride) * element_bytes(type);
    return part;
  }

  /// How many of the last axes of a box of this size one stride can address.
  int even_axes(const Coordinates& size) const;
  /// Those axes as rows.
  Matrix rows(const Coordinates& size) const;

  /// A box from the corner on, as far as equal runs can describe it.
  PrefetchRange prefetch_range(const Coordinates& size, Index channels) const;

  std::byte* data = nullptr;
  DataType type = DataType::f32;
  Coordinates stride = {};
  Index channel_stride = 1;
};

/// Calls `body(at)` for each position, with the last axis changing fastest.
template <class Body>
void for_each_position(const Coordinates& size, const Body& body) {
  Coordinates at{};
  for (at[0] = 0; at[0] < size[0]; ++at[0]) {
    for (at[1] = 0; at[1] < size[1]; ++at[1]) {
      for (at[2] = 0; at[2] < size[2]; ++at[2]) {
        for (at[3] = 0; at[3] < size[3]; ++at[3]) body(at);
      }
    }
  }
}

/// A box as runs of its last `even` axes: how many runs along each axis, and the size of one.
inline std::array<Coordinates, 2> split_axes(const Coordinates& size, int even) {
  std::array<Coordinates, 2> parts{size, size};
  for (int axis = 0; axis < pixel_axes; ++axis) parts[axis < pixel_axes - even ? 1 : 0][axis] = 1;
  return parts;
}

/// What an operator reads: an image, or in a backward pass the output's gradient, which each reader
/// takes back through the activation, so that no copy of the whole batch is needed.
struct Source {
  Source from(const Coordinates& at, Index channel = 0) const {
    return {image.from(at, channel), preactivation.from(at, channel), activation, quantization};
  }
  bool is_plain() const { return activation.kind == Activation::Kind::none; }
  /// Whether f32 kernels can read it in place.
  bool has_f32_pixels(DataType rounding = DataType::f32) const {
    return is_plain() && image.has_f32_pixels() && rounding == DataType::f32;
  }

  /// Copies a box of pixels, from the corner on.
  void copy(const KernelTable& kernels, const Coordinates& size, Index channels,
            const Image& target, DataType rounding = DataType::f32) const;
  /// The same, into a kernel's A.
  void stage(const KernelTable& kernels, const AStage& a_stage, const Coordinates& size,
             Index channels, const Image& target) const;

  Image image;
  Image preactivation = {};
  Activation activation = {};
  Quantization quantization = {};  ///< Of a host's integers.
};

/// What an operator writes: output = activation(sums + residual).
struct Sink {
  Sink from(const Coordinates& at, Index channel = 0) const {
    return {output.from(at, channel), residual.from(at, channel), preactivation.from(at, channel),
            activation, quantization};
  }
  /// Of each axis, every so many pixels.
  Sink stepped(const Coordinates& steps) const;
  /// Whether one stride addresses the pixels of a box, in all its images.
  bool has_even_pixels(const Coordinates& size) const;
  /// Has a product write such a box, with a row for each pixel.
  void end(Product& product, const Coordinates& size) const;

  /// The residual may be the output itself, so sums must not overwrite it.
  bool can_hold_sums() const { return output.has_f32_pixels() && !residual; }

  /// On a box of pixels, from the corner on. `sums` may be the output.
  void finish(const KernelTable& kernels, const Coordinates& size, Index channels,
              const Image& sums) const;

  Image output;
  Image residual = {};
  Image preactivation = {};
  Activation activation = {};
  Quantization quantization = {};  ///< Of a u8 or s8 output.
};

}  // namespace treadle
