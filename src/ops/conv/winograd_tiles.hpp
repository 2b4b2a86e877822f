// Winograd's tiles: how boxes are cut into them, and the transforms between pixels and planes.
#pragma once

#include <bitset>

#include "ops/conv/geometry.hpp"
#include "ops/conv/magnitude_map.hpp"

namespace treadle {

inline constexpr Index most_box_tiles = 96;
/// Some of the tiles of a box, by their numbers.
using TileSet = std::bitset<most_box_tiles>;

/// [plane][tile][channel], in scratch.
struct Planes {
  static Index floats(Index planes, Index tiles, Index channels) {
    return planes * spread_stride(tiles * spread_stride(channels));
  }

  Planes(std::byte* scratch, Index tiles, Index channels)
      : data(reinterpret_cast<float*>(scratch)),
        tile_stride(spread_stride(channels)),
        plane_stride(spread_stride(tiles * tile_stride)) {}

  float* at(Index plane) const { return data + plane * plane_stride; }
  Planes from(Index channel) const {
    Planes part = *this;
    part.data += channel;
    return part;
  }

  float* data;
  Index tile_stride;
  Index plane_stride;
};

class WinogradTiles {
 public:
  static constexpr int most_points = 36;
  /// The channels that a transform takes in one go, and so the size of its `spare` floats.
  static constexpr Index most_channels = 128;
  static constexpr Index spare_bytes = most_channels * 4;

  static bool applies(const Correlation& correlation);
  /// Whether the taps of each slice lie on one line.
  static bool is_flat(const Correlation& correlation) { return correlation.kernel[2] == 1; }
  /// The forms that the correlation can take. The first has every plane that the second has.
  static std::span<const WinogradKernels> forms(const Correlation& correlation);

  WinogradTiles(const Correlation& correlation, const WinogradKernels& form)
      : correlation_(correlation), form_(form) {}

  const WinogradKernels& form() const { return form_; }
  const char* name() const {
    return form_.tile_rows == 1   ? "winograd_4"
           : form_.tile_rows == 2 ? "winograd_2x2"
                                  : "winograd_4x4";
  }
  Index planes() const { return Index{form_.plane_rows} * form_.plane_columns; }
  Coordinates unit() const { return {1, 1, form_.tile_rows, form_.tile_columns}; }
  Index count(const Coordinates& size) const { return volume(grid(size)); }

  /// Calls `body(number, tile)` for each tile of a box of this size, cut off at its edges.
  template <class Body>
  void for_each(const Coordinates& size, const Body& body) const {
    Index number = 0;
    for_each_position(grid(size), [&](const Coordinates& at) {
      const Index top = at[2] * form_.tile_rows;
      const Index left = at[3] * form_.tile_columns;
      body(number++, Box{{at[0], at[1], top, left},
                         {1, 1, smaller(form_.tile_rows, size[2] - top),
                          smaller(form_.tile_columns, size[3] - left)}});
    });
  }

  /// Of what a box of this size reads, with any padding.
  Coordinates read_size(const Coordinates& size) const;
  /// The scratch that `read_input` and `read_output` need for boxes of up to this size.
  Index reading_bytes(const Coordinates& size) const;

  /// Transforms what a box of outputs reads, and enters it in `magnitudes`. With several slices of
  /// taps along the depth, the channels of each follow those of the one before.
  void read_input(const Source& input, const Coordinates& input_size, const Box& box,
                  Index channels, const Planes& planes, MagnitudeMap& magnitudes,
                  std::byte* scratch) const;
  /// For the weight gradient: a box of the output's gradient, from its corner.
  void read_output(const Source& output, const Coordinates& size, Index channels,
                   const Planes& planes, MagnitudeMap& magnitudes, std::byte* scratch) const;
  void write_output(const Planes& planes, const Coordinates& size, const TileSet& skipped,
                    Index channels, const float* bias, const Image& sums, std::byte* spare) const;

 private:
  /// Pixels that tiles are laid over. Tile 0 starts at `first`, and points outside `size` are
  /// spare.
  struct Canvas {
    Image image;
    Coordinates size;
    Coordinates first;
    int rows;  ///< Of a tile's points.
    int columns;
    float* spare;
    TileSet skipped = {};
  };

  Coordinates grid(const Coordinates& size) const {
    return {size[0], size[1], ceil_div(size[2], form_.tile_rows),
            ceil_div(size[3], form_.tile_columns)};
  }
  void transform(WinogradKernels::Function function, bool to_planes, const Canvas& canvas,
                 const Coordinates& tiles, Index channels, const Planes& planes,
                 Index plane_channel, const float* bias) const;

  const Correlation& correlation_;
  const WinogradKernels& form_;
};

}  // namespace treadle
