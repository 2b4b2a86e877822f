#pragma once

#include "ops/conv/boxes.hpp"

namespace treadle {

/// A sum over all boxes is cut into slices, which are added up at the end: for parallelism where
/// the result has few blocks, and for accuracy. Their number never depends on the workers.
inline Index count_slices(const Boxes& boxes, Index blocks, Index result_bytes) {
  constexpr Index wanted_tiles = 64;
  constexpr Index least_pixels = 768;
  constexpr Index partial_bytes = 8 * kib * kib;
  const Index by_pixels = boxes.count() / ceil_div(least_pixels, volume(boxes.largest()));
  const Index most =
      smaller(ceil_div(wanted_tiles, larger(blocks, 1)), partial_bytes / larger(result_bytes, 1));
  // An even number, since workers mostly are.
  const Index slices = smaller(by_pixels, most);
  return larger(1, round_down(slices, slices >= 8 ? 4 : 2));
}

/// target = the sum of `slices` images that lie `slice_bytes` apart, plus itself if it accumulates.
inline void add_slices(const KernelTable& kernels, const Coordinates& size, Index channels,
                       const Image& first, Index slices, Index slice_bytes, const Image& target,
                       bool accumulate) {
  Image other = first;
  for (Index slice = 1; slice < slices; ++slice) {
    other.data += slice_bytes;
    Sink{first, first}.finish(kernels, size, channels, other);
  }
  Sink{target, accumulate ? target : Image{}}.finish(kernels, size, channels, first);
}

}  // namespace treadle
