#include "ops/conv/winograd_guard.hpp"

#include <algorithm>
#include <cmath>

namespace treadle {
namespace {

/// How far a tile may exceed the terms of one of its results. Trained networks seldom reach it.
constexpr float widest_ratio = 16;
/// The transforms gain less than 2^13 in all, so 2^27 products of two such factors stay finite.
constexpr float largest_factor = 0x1p44F;

struct Extremes {
  float least = largest_factor;
  float most = 0;
};

/// Of a box within one slice.
Extremes extremes(const MagnitudeMap& map, Box box, Index group = 0) {
  Extremes found;
  for (Index row = 0; row < box.size[2]; ++row, ++box.corner[2]) {
    const float* line = map.at(box.corner, group);
    for (Index column = 0; column < box.size[3]; ++column) {
      found.least = std::min(found.least, line[column]);
      found.most = std::max(found.most, line[column]);
    }
  }
  return found;
}

/// Whether some output in `box`, times its input at that tap, is at least `least`.
bool has_term(const MagnitudeMap& inputs, const MagnitudeMap& outputs, const Box& box,
              const Coordinates& tap, float least) {
  const auto [image, slice, top, left] = box.corner;
  for (Index row = top; row < top + box.size[2]; ++row) {
    const float* input = inputs.at({image, slice + tap[1], row + tap[2], left + tap[3]});
    const float* output = outputs.at({image, slice, row, left});
    for (Index column = 0; column < box.size[3]; ++column) {
      if (input[column] * output[column] >= least) return true;
    }
  }
  return false;
}

/// With the pixels around it. A tile at the edge may be so thin that a tap meets only padding.
Box with_margin(Box tile, const Coordinates& size) {
  for (const int axis : {2, 3}) {
    const Index end = smaller(size[axis], tile.corner[axis] + tile.size[axis] + 1);
    tile.corner[axis] = larger(0, tile.corner[axis] - 1);
    tile.size[axis] = end - tile.corner[axis];
  }
  return tile;
}

}  // namespace

TileSet tripped_tiles(const WinogradTiles& tiles, const Coordinates& size,
                      const MagnitudeMap& windows, Index group) {
  TileSet tripped;
  tiles.for_each(size, [&](Index number, const Box& tile) {
    const auto [least, most] = extremes(windows, tile, group);
    if (most > largest_factor || most > widest_ratio * least) tripped[number] = true;
  });
  return tripped;
}

bool trips_weight_gradient(const WinogradTiles& tiles, const Coordinates& kernel,
                           const Coordinates& size, const MagnitudeMap& inputs,
                           const MagnitudeMap& outputs) {
  bool trips = false;
  tiles.for_each(size, [&](Index, const Box& tile) {
    const float output = extremes(outputs, tile).most;
    const Box near = with_margin(tile, size);
    Box read{tile.corner, {1, 1, tile.size[2] + kernel[2] - 1, tile.size[3] + kernel[3] - 1}};
    // Each slice of taps has planes of its own.
    for (Index slice = 0; slice < kernel[1] && !trips; ++slice, ++read.corner[1]) {
      const float input = extremes(inputs, read).most;
      trips = std::max(input, output) > largest_factor;
      for_each_position({1, 1, kernel[2], kernel[3]}, [&](const Coordinates& tap) {
        trips = trips || !has_term(inputs, outputs, near, {0, slice, tap[2], tap[3]},
                                   input * output / widest_ratio);
      });
    }
  });
  return trips;
}

bool FilterInspection::finds_fault(Range inputs, Range outputs, const Image& piece) {
  if (!is_in_range(inputs.size(), outputs.size(), piece)) return true;
  count_gaps(inputs, outputs.size(), piece);
  for (Index output = 0; output < outputs.size(); ++output) {
    Traits& traits = traits_[output];
    if (inputs.begin == 0) traits = {};
    // The first input settles it for nearly every trained filter.
    for (Index input = 0; input < inputs.size() && !is_ordinary(traits); ++input) {
      const float* taps = piece.floats({input, 0, 0, 0}) + output;
      for (Index tap = 0; tap < correlation_.taps(); ++tap) {
        const float weight = taps[tap * piece.stride[3]];
        if (weight != 0) traits.used_taps |= std::uint64_t{1} << tap;
        traits.has_fraction = traits.has_fraction || weight != std::trunc(weight);
        traits.varies |= weight != taps[0];
      }
    }
    if (inputs.end < correlation_.inputs || traits.used_taps == 0) continue;
    // The guard's magnitudes are over all inputs, so those that a filter leaves out hide its own.
    const bool is_sparse = gaps_[output] > correlation_.inputs / 4;
    if (is_sparse || !is_ordinary(traits)) return true;
  }
  return false;
}

void FilterInspection::count_gaps(Range inputs, Index outputs, const Image& piece) {
  if (inputs.begin == 0) gaps_.fill(0);
  for (Index input = 0; input < inputs.size(); ++input) {
    const float* first = piece.floats({input, 0, 0, 0});
    const float* last = first + (correlation_.taps() - 1) * piece.stride[3];
    for (Index output = 0; output < outputs; ++output) {
      gaps_[output] += static_cast<int>(first[output] == 0) | static_cast<int>(last[output] == 0);
    }
  }
}

bool FilterInspection::is_ordinary(const Traits& traits) const {
  const std::uint64_t all_taps = (std::uint64_t{1} << correlation_.taps()) - 1;
  return traits.used_taps == all_taps && traits.has_fraction && traits.varies;
}

bool FilterInspection::is_in_range(Index inputs, Index outputs, const Image& piece) const {
  constexpr Index step = 64;
  float largest[step] = {};
  const Index rows = inputs * correlation_.taps();
  for (Index row = 0; row < rows; row += step) {
    correlation_.kernels->pixel_magnitudes({smaller(step, rows - row), outputs,
                                            piece.floats({0, 0, 0, row}), piece.stride[3],
                                            largest});
  }
  return std::ranges::max(largest) <= largest_factor;
}

}  // namespace treadle
