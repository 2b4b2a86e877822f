#include "ops/conv/winograd_tiles.hpp"

#include <cstring>

#include "ops/conv/patch.hpp"

namespace treadle {
namespace {

/// A copy takes fewer channels at a time, to stay in L2 beside the planes.
constexpr Index copied_channels = 48;

float* zeroed_spare(std::byte* scratch) {
  return static_cast<float*>(std::memset(scratch, 0, WinogradTiles::spare_bytes));
}

}  // namespace

bool WinogradTiles::applies(const Correlation& c) {
  constexpr Coordinates ones{1, 1, 1, 1};
  const bool has_shape = c.kernel[3] == 3 && (c.kernel[2] == 3 || is_flat(c)) && c.kernel[1] <= 7;
  return has_shape && c.stride == ones && c.dilation == ones && c.inputs > 0 && c.outputs > 0;
}

std::span<const WinogradKernels> WinogradTiles::forms(const Correlation& c) {
  if (is_flat(c)) return {&c.kernels->winograd_line, 1};
  return c.kernels->winograd_squares;
}

Coordinates WinogradTiles::read_size(const Coordinates& size) const {
  Coordinates read = size;
  for (int axis = 0; axis < pixel_axes; ++axis) read[axis] += correlation_.kernel[axis] - 1;
  return read;
}

Index WinogradTiles::reading_bytes(const Coordinates& size) const {
  return spare_bytes + volume(read_size(size)) * copied_channels * 4;
}

void WinogradTiles::read_input(const Source& input, const Coordinates& input_size, const Box& box,
                               Index channels, const Planes& planes, MagnitudeMap& magnitudes,
                               std::byte* scratch) const {
  const Correlation& c = correlation_;
  const Windows windows = c.windows(box);
  const bool in_place = input.has_f32_pixels(c.rounding());
  const Index step = in_place ? most_channels : copied_channels;
  float* spare = zeroed_spare(scratch);
  for (Index channel = 0; channel < channels; channel += step) {
    const Index count = smaller(step, channels - channel);
    const Source source = input.from({}, channel);
    const Patch patch = in_place
                            ? Patch::in_place(source.image, input_size, windows)
                            : Patch::copy(*c.kernels, source, input_size, count, windows,
                                          {c.f32_stage(), copied_channels}, scratch + spare_bytes);
    magnitudes.include(patch.image, patch.size, patch.first, {channel, channel + count});
    Canvas canvas{patch.image,      patch.size,          patch.first,
                  form_.plane_rows, form_.plane_columns, spare};
    // Inputs that only outputs past the box would need count as zeros, as they do in a copy.
    for (int axis = 0; axis < pixel_axes; ++axis) {
      canvas.size[axis] = smaller(canvas.size[axis], patch.first[axis] + windows[axis].reach());
    }
    for (Index slice = 0; slice < c.kernel[1]; ++slice, ++canvas.first[1]) {
      transform(form_.input, true, canvas, grid(box.size), count, planes,
                slice * channels + channel, nullptr);
    }
  }
}

void WinogradTiles::read_output(const Source& output, const Coordinates& size, Index channels,
                                const Planes& planes, MagnitudeMap& magnitudes,
                                std::byte* scratch) const {
  const Correlation& c = correlation_;
  const bool in_place = output.has_f32_pixels(c.rounding());
  const Index step = in_place ? most_channels : copied_channels;
  Canvas canvas{Image::dense(scratch + spare_bytes, size, copied_channels),
                size,
                {},
                form_.tile_rows,
                form_.tile_columns,
                zeroed_spare(scratch)};
  for (Index channel = 0; channel < channels; channel += step) {
    const Index count = smaller(step, channels - channel);
    if (in_place) {
      canvas.image = output.image.from({}, channel);
    } else {
      output.from({}, channel).copy(*c.kernels, size, count, canvas.image, c.rounding());
    }
    magnitudes.include(canvas.image, size, {}, {channel, channel + count});
    transform(form_.output_gradient, true, canvas, grid(size), count, planes, channel, nullptr);
  }
}

void WinogradTiles::write_output(const Planes& planes, const Coordinates& size,
                                 const TileSet& skipped, Index channels, const float* bias,
                                 const Image& sums, std::byte* spare) const {
  const Canvas canvas{
      sums,   size, {}, form_.tile_rows, form_.tile_columns, reinterpret_cast<float*>(spare),
      skipped};
  transform(form_.output, false, canvas, grid(size), channels, planes, 0, bias);
}

void WinogradTiles::transform(WinogradKernels::Function function, bool to_planes,
                              const Canvas& canvas, const Coordinates& tiles, Index channels,
                              const Planes& planes, Index plane_channel, const float* bias) const {
  const Image& image = canvas.image;
  Index plane_points[most_points];
  for (Index plane = 0; plane < this->planes(); ++plane)
    plane_points[plane] = plane * planes.plane_stride;
  // Points count from the spare floats, since those of one tile may lie both there and in the
  // image.
  const Index image_offset = (reinterpret_cast<std::intptr_t>(image.data) -
                              reinterpret_cast<std::intptr_t>(canvas.spare)) /
                             Index{sizeof(float)};
  const Index tile_step = form_.tile_columns * image.stride[3];
  const bool skips = canvas.skipped.any();
  Index number = 0;

  for_each_position({tiles[0], tiles[1], tiles[2], 1}, [&](const Coordinates& line) {
    const Index slice = canvas.first[1] + line[1];
    const Index top = canvas.first[2] + line[2] * form_.tile_rows;
    const bool has_slice = slice >= 0 && slice < canvas.size[1];
    const Range rows{larger(0, -top), has_slice ? smaller(canvas.rows, canvas.size[2] - top) : 0};
    for (Index x = 0, repeats = 1; x < tiles[3]; x += repeats, number += repeats) {
      if (canvas.skipped[number]) continue;
      const Index left = canvas.first[3] + x * form_.tile_columns;
      const Range columns{larger(0, -left), smaller(canvas.columns, canvas.size[3] - left)};
      const bool is_whole = rows.size() == canvas.rows && columns.size() == canvas.columns;
      repeats = is_whole && !skips
                    ? smaller(tiles[3] - x,
                              (canvas.size[3] - left - canvas.columns) / form_.tile_columns + 1)
                    : 1;
      const Index corner =
          image_offset + image.offset({canvas.first[0] + line[0], slice, top, left});
      Index points[most_points] = {};
      for (Index row = rows.begin; row < rows.end; ++row) {
        for (Index column = columns.begin; column < columns.end; ++column) {
          points[row * canvas.columns + column] =
              corner + row * image.stride[2] + column * image.stride[3];
        }
      }
      float* tile = planes.data + plane_channel + number * planes.tile_stride;
      function(to_planes ? PointTransform{channels, canvas.spare, points, tile, plane_points, bias,
                                          repeats, tile_step, planes.tile_stride}
                         : PointTransform{channels, tile, plane_points, canvas.spare, points, bias,
                                          repeats, planes.tile_stride, tile_step});
    }
  });
}

}  // namespace treadle
