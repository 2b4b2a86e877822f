// Pooling's windows and indices, which both passes share.
#pragma once

#include "ops/conv/geometry.hpp"
#include "treadle/pool.hpp"

namespace treadle {

/// Checks a spec, and fills in its lists.
PoolSpec completed(const PoolSpec& spec);
/// Of a completed spec. Checks the input's shape.
Dims pooled_shape(const PoolSpec& spec, const Dims& input, std::string_view name = "input");

struct PoolGeometry {
  /// Checks the spec, and the shape of the input or its gradient, which has that name.
  PoolGeometry(const PoolSpec& spec, const Dims& input, std::string_view name = "input");

  void check_indices(const Argument& indices) const;

  /// This axis's factor in the divisor of an average.
  float divisor(int axis, Index output) const;
  /// This axis's term in the index of an input. Without indices, it may wrap.
  std::uint32_t place(int axis, Index input) const {
    return static_cast<std::uint32_t>(input) * static_cast<std::uint32_t>(place_steps[axis]);
  }
  ChannelBlocks channel_blocks(bool is_channels_last) const;
  /// About the time of either pass.
  double cycles() const;

  bool takes_maximum;
  Dims output_shape;
  Index channels;
  Extents extents;
  Correlation correlation;                ///< A convolution that gathers has the same windows.
  std::array<Range, pixel_axes> counted;  ///< The positions that a divisor counts.
  Coordinates place_steps;
};

/// A box of s32 or s64 pixels, from the corner on.
void copy_indices(const KernelTable& kernels, const Coordinates& size, Index channels,
                  const Image& source, const Image& target);

}  // namespace treadle
