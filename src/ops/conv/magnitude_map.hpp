// The largest magnitude of each pixel of a box, over the channels of each group.
#pragma once

#include "ops/conv/image.hpp"

namespace treadle {

/// [group][pixel], in scratch. A NaN counts as infinity.
class MagnitudeMap {
 public:
  /// All zeros, for `groups` groups of `channels` each. It takes a float for each group and pixel.
  MagnitudeMap(const KernelTable& kernels, std::byte* scratch, const Coordinates& size,
               Index groups, Index channels);

  /// Takes in an f32 image, which starts at the first of these channels. The map's corner is its
  /// pixel `first`, and pixels outside its size count as zeros.
  void include(const Image& image, const Coordinates& size, const Coordinates& first,
               Range channels);

  /// Gives each pixel the largest magnitude in the window that starts there, if the map holds it.
  void widen(const Coordinates& window);

  /// The pixels of a line follow each other.
  const float* at(const Coordinates& pixel, Index group = 0) const {
    return pixels_.floats(pixel) + group * volume(size_);
  }

 private:
  const KernelTable& kernels_;
  Image pixels_;
  Coordinates size_;
  Index groups_;
  Index channels_;
};

}  // namespace treadle
