#include "ops/rearrange/resize.hpp"

#include <algorithm>

#include "ops/copy_block.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

// A piece of a line has at most this many outputs and inputs. Three pieces fit in L1.
constexpr Index piece_pixels = 64;
constexpr Index piece_channels = 32;

/// A line of an image, as pixels by channels.
Matrix line_of(const ConstTensorView& image, Index sample, Index y) {
  const int last = image.shape.rank() - 1;
  const Index offset = sample * image.strides[0] + (last == 3 ? y * image.strides[2] : 0);
  return {as_bytes(image.data) + offset * element_bytes(image.type), image.type,
          image.strides[last], image.shape[1] > 1 ? image.strides[1] : 1};
}

/// Copies a piece of a line. A lone channel goes as one row.
void copy_pixels(Index pixels, Index channels, const Matrix& source, const Matrix& target) {
  if (channels > 1) return copy_block(active_kernels(), pixels, channels, source, target);
  copy_block(active_kernels(), 1, pixels, source.transposed(), target.transposed());
}

}  // namespace

ResizeCall::Axis::Axis(const ResizeSpec& spec, Index input_size, Index output_size,
                       double scale_factor)
    : mode(spec.mode),
      aligns_corners(spec.aligns_corners),
      inputs(input_size),
      outputs(output_size) {
  if (aligns_corners) {
    step = outputs > 1 ? static_cast<float>(inputs - 1) / static_cast<float>(outputs - 1) : 0;
  } else if (scale_factor > 0) {
    step = static_cast<float>(1 / scale_factor);
  } else {
    step = static_cast<float>(inputs) / static_cast<float>(larger(outputs, 1));
  }
}

/// In f32, as PyTorch has it: its roundings decide which pixel is nearest.
Neighbours ResizeCall::Axis::neighbours(Index output) const {
  const auto pixel_at = [&](float place) {
    return place < static_cast<float>(inputs) ? smaller(static_cast<Index>(place), inputs - 1)
                                              : inputs - 1;
  };
  const auto only = [](Index input) { return Neighbours{input, input, 0}; };
  const auto corner = static_cast<float>(output);
  if (mode == ResizeMode::nearest_exact) return only(pixel_at((corner + 0.5F) * step));
  if (mode == ResizeMode::nearest) return only(pixel_at(corner * step));
  if (outputs == inputs) return only(output);
  const float place =
      aligns_corners ? corner * step : std::max((corner + 0.5F) * step - 0.5F, 0.0F);
  const Index first = pixel_at(place);
  return {first, smaller(first + 1, inputs - 1), std::min(place - static_cast<float>(first), 1.0F)};
}

ResizeCall::ResizeCall(const ResizeSpec& spec, const ConstTensorView& input,
                       const TensorView& output, int workers)
    : input_(input), output_(output) {
  check_tensor({"input", input});
  check_tensor({"output", output});
  const int last = input.shape.rank() - 1;
  if (last < 2 || last > 3 || input.shape[2] == 0 || input.shape[last] == 0) {
    fail("input has shape ", input.shape, ", expected a batch, channels and 1 or 2 axes of pixels");
  }
  if (output.shape.rank() != last + 1 || output.shape[0] != input.shape[0] ||
      output.shape[1] != input.shape[1]) {
    fail("output has shape ", output.shape, ", expected the batch, channels and axes of input ",
         input.shape);
  }
  if (spec.mode > ResizeMode::linear) {
    fail("mode is number ", static_cast<int>(spec.mode), ", expected a ResizeMode");
  }
  if (spec.aligns_corners && spec.mode != ResizeMode::linear) {
    fail("aligns_corners is set, expected that only in linear mode");
  }
  for (const double scale : spec.scales) {
    if (scale != 0 && !(scale >= 0x1p-48 && scale <= 0x1p48)) {
      fail("scales has ", static_cast<float>(scale), ", expected 0, or 2^-48 to 2^48");
    }
  }
  // Where a scale rounds to the same or twice the size, PyTorch ignores it in small images alone.
  // That is its rule for its default layout, and here no result depends on the layout.
  const bool is_small_image = last == 3 && output.shape[2] + output.shape[3] <= 128;
  const auto axis_of = [&](int axis) {
    const Index inputs = input.shape[axis];
    const Index outputs = output.shape[axis];
    const bool ignores_scale = spec.mode == ResizeMode::nearest && is_small_image &&
                               (outputs == inputs || outputs == 2 * inputs);
    return Axis(spec, inputs, outputs, ignores_scale ? 0 : spec.scales[axis - 2]);
  };
  if (last == 3) height_ = axis_of(2);
  width_ = axis_of(last);
  constexpr double cycles_per_pixel = 8;
  const auto elements = static_cast<double>(checked_elements("output", output.shape));
  const auto channels = static_cast<double>(larger(input.shape[1], 1));
  tiling_ =
      Tiling(elements * (3 * Tiling::cycles_per_access + cycles_per_pixel / channels), workers);
}

void ResizeCall::run(Worker& worker) const {
  if (output_.shape[1] == 0) return;
  const Index lines = output_.shape[0] * height_.outputs;
  const Index tiles = tiling_.tiles;
  worker.phase(tiles, [&](Index tile) {
    if (lines >= smaller(4 * tiles, width_.outputs)) {
      run_tile(even_part(lines, tiles, tile), {0, width_.outputs});
    } else {
      run_tile({0, lines}, even_part(width_.outputs, tiles, tile));
    }
  });
}

void ResizeCall::run_tile(Range lines, Range pixels) const {
  for (Index pixel = pixels.begin; pixel < pixels.end;) {
    Neighbours columns[piece_pixels];
    const Index origin = width_.neighbours(pixel).first;
    Index count = 0;
    for (; count < smaller(piece_pixels, pixels.end - pixel); ++count) {
      const Neighbours next = width_.neighbours(pixel + count);
      if (next.second - origin >= piece_pixels) break;
      columns[count] = {next.first - origin, next.second - origin, next.weight};
    }
    for (Index line = lines.begin; line < lines.end; ++line) {
      run_line(line, pixel, std::span(columns, count), origin);
    }
    pixel += count;
  }
}

void ResizeCall::run_line(Index line, Index pixel, std::span<const Neighbours> columns,
                          Index origin) const {
  const Index sample = line / height_.outputs;
  const Index y = line % height_.outputs;
  const Neighbours rows = height_.neighbours(y);
  const Matrix upper = line_of(input_, sample, rows.first).from(origin, 0);
  const Matrix lower = line_of(input_, sample, rows.second).from(origin, 0);
  const Matrix output = line_of(output_, sample, y).from(pixel, 0);
  const int axes = width_.mode == ResizeMode::linear ? input_.shape.rank() - 2 : 0;
  const Index all_channels = input_.shape[1];
  const Index block = upper.has_f32_rows() && output.has_f32_rows() ? all_channels : piece_channels;

  alignas(cache_line_bytes) float memory[3][piece_pixels * piece_channels];
  for (Index channel = 0; channel < all_channels; channel += block) {
    const Index channels = smaller(block, all_channels - channel);
    const auto readable = [&](const Matrix& source, float* stage) {
      if (source.has_f32_rows()) return source.from(0, channel);
      copy_pixels(columns.back().second + 1, channels, source.from(0, channel),
                  f32_rows(stage, channels));
      return f32_rows(stage, channels);
    };
    const Matrix first = readable(upper, memory[0]);
    const Matrix second = axes == 2 ? readable(lower, memory[1]) : first;
    const Matrix target = output.from(0, channel);
    const Matrix result = output.has_f32_rows() ? target : f32_rows(memory[2], channels);
    active_kernels().interpolate({.axes = axes,
                                  .count = std::ssize(columns),
                                  .channels = channels,
                                  .columns = columns.data(),
                                  .upper = first.floats(),
                                  .lower = second.floats(),
                                  .lower_weight = rows.weight,
                                  .input_stride = first.row_stride,
                                  .output = result.floats(),
                                  .output_stride = result.row_stride});
    if (!output.has_f32_rows()) copy_pixels(std::ssize(columns), channels, result, target);
  }
}

}  // namespace treadle
