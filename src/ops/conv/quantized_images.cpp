#include "ops/conv/quantized_images.hpp"

#include <algorithm>
#include <cmath>

namespace treadle {
namespace {

Boxes cut_image(const Coordinates& size, Index channels) {
  const Index pixels = larger(16, 8 * kib / larger(1, channels));
  return {size, pixels, pixels};
}

/// Zero is among the values that it holds, for the padding. The scale is NaN if a range is.
Quantization covering(std::span<const ValueRange> ranges, DataType type) {
  double least = 0;
  double greatest = 0;
  for (const ValueRange& range : ranges) {
    if (std::isnan(range.least)) return {range.least, 0};
    least = std::min<double>(least, range.least);
    greatest = std::max<double>(greatest, range.greatest);
  }
  constexpr double least_scale = 0x1p-126;
  const double scale = std::max((greatest - least) / 255, least_scale);
  return {static_cast<float>(scale),
          static_cast<std::int32_t>(std::lround(-least / scale)) - 128 + offset_of(type)};
}

}  // namespace

QuantizedImages::QuantizedImages(const KernelTable& kernels, DataType type, const Coordinates& size,
                                 Index channels, int workers, Index offset)
    : kernels_(kernels),
      type_(type),
      size_{1, size[1], size[2], size[3]},
      channels_(channels),
      boxes_(cut_image(size_, channels)),
      parts_(std::clamp<Index>(boxes_.count(), 1, Index{2} * workers)) {
  constexpr Index cached_bytes = 256 * kib;
  constexpr Index most_images_each = 256;
  const Index image_bytes = volume(size_) * channels * element_bytes(type);
  const Index wanted = workers * smaller(most_images_each, cached_bytes / larger(1, image_bytes));
  capacity_ = larger(1, smaller(wanted, size[0]));
  Layout shared;
  shared.add(offset);
  images_offset_ = shared.add(capacity_ * image_bytes);
  quantizations_offset_ = shared.add(capacity_ * Index{sizeof(Quantization)});
  ranges_offset_ = shared.add(capacity_ * parts_ * Index{sizeof(ValueRange)});
  Layout own;
  own.add_floats(volume(boxes_.largest()) * channels);
  needs_ = {workers, shared.bytes(), own.bytes()};
}

Matrix QuantizedImages::f32_pixels(const Image& image, const Box& box, std::byte* scratch) const {
  const Image pixels = image.from(box.corner);
  if (pixels.has_f32_pixels() && pixels.even_axes(box.size) == pixel_axes) {
    return pixels.rows(box.size);
  }
  Source{pixels}.copy(kernels_, box.size, channels_, Image::dense(scratch, box.size, channels_));
  return f32_rows(scratch, channels_);
}

void QuantizedImages::fill(Worker& worker, const Image& input, Index count,
                           const Quantization& given) const {
  const Image target = images(worker);
  if (is_integer(input.type)) {
    worker.phase(count * parts_, [&](Index tile) {
      const Coordinates image{tile / parts_, 0, 0, 0};
      if (tile % parts_ == 0) {
        quantizations(worker)[image[0]] = {
            given.scale, given.zero_point + offset_of(type_) - offset_of(input.type)};
      }
      for_boxes(tile % parts_, [&](const Box& box) {
        Source{input.from(image).from(box.corner)}.copy(kernels_, box.size, channels_,
                                                        target.from(image).from(box.corner));
      });
    });
    return;
  }

  // Calls `body(rows, columns, values, box)`. Pixels without gaps are one row, which fills vectors.
  const auto for_values = [&](Index tile, const auto& body) {
    for_boxes(tile % parts_, [&](const Box& box) {
      const Matrix values =
          f32_pixels(input.from({tile / parts_, 0, 0, 0}), box, worker.own_scratch());
      const Index joined = values.row_stride == channels_ ? volume(box.size) : 1;
      body(volume(box.size) / joined, joined * channels_, values, box);
    });
  };
  auto* ranges = reinterpret_cast<ValueRange*>(worker.shared_scratch() + ranges_offset_);
  worker.phase(count * parts_, [&](Index tile) {
    ValueRange range;
    for_values(tile, [&](Index rows, Index columns, const Matrix& values, const Box&) {
      kernels_.integers.find_range(rows, columns, values, range);
    });
    ranges[tile] = range;
  });
  worker.phase(count * parts_, [&](Index tile) {
    const Index image = tile / parts_;
    const Quantization quantization = covering(std::span(ranges + image * parts_, parts_), type_);
    if (tile % parts_ == 0) quantizations(worker)[image] = quantization;
    for_values(tile, [&](Index rows, Index columns, const Matrix& values, const Box& box) {
      const Matrix pixels{target.from({image, 0, 0, 0}).from(box.corner).data, type_, channels_};
      kernels_.integers.quantize(
          {rows, columns, values, pixels, 1 / quantization.scale, quantization.zero_point});
    });
  });
}

}  // namespace treadle
