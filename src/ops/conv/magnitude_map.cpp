#include "ops/conv/magnitude_map.hpp"

#include <algorithm>

namespace treadle {

MagnitudeMap::MagnitudeMap(const KernelTable& kernels, std::byte* scratch, const Coordinates& size,
                           Index groups, Index channels)
    : kernels_(kernels),
      pixels_(Image::dense(scratch, size, 1)),
      size_(size),
      groups_(groups),
      channels_(channels) {
  std::fill_n(pixels_.floats(), groups * volume(size), 0.0F);
}

void MagnitudeMap::include(const Image& image, const Coordinates& size, const Coordinates& first,
                           Range channels) {
  Coordinates from{};
  Coordinates to{};
  Coordinates count{};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    from[axis] = larger(0, first[axis]);
    to[axis] = from[axis] - first[axis];
    count[axis] = smaller(size[axis] - from[axis], size_[axis] - to[axis]);
    if (count[axis] <= 0) return;
  }
  for (Index channel = channels.begin; channel < channels.end;) {
    const Index group = quotient(channel, channels_);
    const Index end = smaller(channels.end, (group + 1) * channels_);
    const Image source = image.from(from, channel - channels.begin);
    const Image target = pixels_.from(to, group * volume(size_));
    for_each_position({count[0], count[1], count[2], 1}, [&](const Coordinates& line) {
      kernels_.pixel_magnitudes(
          {count[3], end - channel, source.floats(line), source.stride[3], target.floats(line)});
    });
    channel = end;
  }
}

void MagnitudeMap::widen(const Coordinates& window) {
  float* values = pixels_.floats();
  for (int axis = 0; axis < pixel_axes; ++axis) {
    // One long loop vectorises. It runs across the edges only where no window fits.
    const Index step = pixels_.stride[axis];
    const Index count = groups_ * volume(size_) - step;
    for (Index reach = 1; reach < window[axis]; ++reach) {
      for (Index i = 0; i < count; ++i) values[i] = std::max(values[i], values[i + step]);
    }
  }
}

}  // namespace treadle
