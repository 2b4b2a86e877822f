#include "ops/conv/image.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "base/tensor_matrix.hpp"
#include "ops/epilogue.hpp"
#include "ops/prefetch.hpp"

namespace treadle {
namespace {

/// Where axis `axis` of a tensor of this rank is among the pixel axes. Channels are left out.
int pixel_axis(int axis, int rank) { return axis == 0 ? 0 : axis + pixel_axes - rank; }

/// Calls `body(rows, matrices)` on the longest runs of pixels that are evenly spaced in all images.
template <std::size_t Count, class Body>
void for_each_run(Coordinates size, std::array<Image, Count> images, const Body& body) {
  if (volume(size) == 0) return;
  // Weights can be contiguous along their first axis alone: then runs have to follow that.
  const auto lies_along_first = [&](const Image& image) {
    return image && image.channel_stride != 1 && image.stride[0] == 1 && size[0] > 1;
  };
  if (std::ranges::any_of(images, lies_along_first)) {
    std::ranges::rotate(size, size.begin() + 1);
    for (Image& image : images) std::ranges::rotate(image.stride, image.stride.begin() + 1);
  }
  int even = pixel_axes;
  for (const Image& image : images) even = std::min(even, image.even_axes(size));
  const auto [runs, run] = split_axes(size, even);
  const Index rows = volume(run);
  std::array<Matrix, Count> corners;
  for (std::size_t i = 0; i < Count; ++i) corners[i] = images[i].rows(run);
  for_each_position(runs, [&](const Coordinates& at) {
    std::array<Matrix, Count> matrices = corners;
    for (std::size_t i = 0; i < Count; ++i) matrices[i].data = images[i].from(at).data;
    body(rows, matrices);
  });
}

/// Pixels that follow each other with no gap are one long row, which fills its vectors.
template <std::size_t Count>
void join_gapless(Index& rows, Index& columns, const std::array<Matrix, Count>& run) {
  const auto is_gapless = [&](const Matrix& matrix) {
    return !matrix || (matrix.column_stride == 1 && matrix.row_stride == columns);
  };
  if (std::ranges::all_of(run, is_gapless)) columns *= std::exchange(rows, 1);
}

/// Calls `convert(rows, columns, from, to)` on runs of pixels.
template <class Convert>
void copy_runs(const KernelTable& kernels, const Source& source, const Coordinates& size,
               Index channels, const Image& target, DataType rounding, const Convert& convert) {
  const Image preactivation = source.is_plain() ? Image{} : source.preactivation;
  for_each_run<3>(size, {source.image, preactivation, target}, [&](Index rows, auto run) {
    auto& [from, before_activation, to] = run;
    if (!source.is_plain()) {
      kernels.activation_gradient({rows, channels, from, before_activation, to, source.activation});
      if (!needs_rounding(to.type, rounding)) return;
      from = to;
    }
    Index columns = channels;
    join_gapless<2>(rows, columns, {from, to});
    convert(rows, columns, from, to);
  });
}

}  // namespace

Coordinates pixel_sizes(const Dims& shape) {
  Coordinates size{1, 1, 1, 1};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis != 1) size[pixel_axis(axis, shape.rank())] = shape[axis];
  }
  return size;
}

Image Image::of(const Argument& tensor) {
  if (tensor.data == nullptr) return {};
  Image image{tensor.data, tensor.type, {}, stride_or(tensor, 1, 1)};
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    if (axis != 1) image.stride[pixel_axis(axis, tensor.shape.rank())] = stride_or(tensor, axis, 0);
  }
  return image;
}

Image Image::dense(std::byte* data, const Coordinates& size, Index pixel_stride, DataType type) {
  const Index line = size[3] * pixel_stride;
  return {data, type, {size[1] * size[2] * line, size[2] * line, line, pixel_stride}, 1};
}

int Image::even_axes(const Coordinates& size) const {
  if (data == nullptr) return pixel_axes;
  Index pixels = 1;
  Index step = 0;
  for (int axis = pixel_axes - 1; axis >= 0; --axis) {
    if (size[axis] == 1) continue;
    if (pixels == 1) step = stride[axis];
    if (stride[axis] != pixels * step) return pixel_axes - 1 - axis;
    pixels *= size[axis];
  }
  return pixel_axes;
}

Matrix Image::rows(const Coordinates& size) const {
  int axis = pixel_axes - 1;
  while (axis > 0 && size[axis] == 1) --axis;
  return {data, type, size[axis] == 1 ? 0 : stride[axis], channel_stride};
}

PrefetchRange Image::prefetch_range(const Coordinates& size, Index channels) const {
  if (data == nullptr || volume(size) <= 0) return {};
  const auto [runs, run] = split_axes(size, even_axes(size));
  const PrefetchRange first = range_of(rows(run), volume(run), channels);
  if (volume(runs) == 1 || first.runs != 1) return first;
  const Coordinates lines = split_axes(runs, even_axes(runs))[1];
  return {data, volume(lines), first.run_bytes, rows(lines).row_bytes()};
}

void Source::copy(const KernelTable& kernels, const Coordinates& size, Index channels,
                  const Image& target, DataType rounding) const {
  copy_runs(kernels, *this, size, channels, target, rounding,
            [&](Index rows, Index columns, const Matrix& from, const Matrix& to) {
              kernels.convert({rows, columns, from, to, rounding});
            });
}

void Source::stage(const KernelTable& kernels, const AStage& a_stage, const Coordinates& size,
                   Index channels, const Image& target) const {
  copy_runs(kernels, *this, size, channels, target, a_stage.rounding(),
            [&](Index rows, Index columns, const Matrix& from, const Matrix& to) {
              a_stage.convert_rows(rows, columns, from, to);
            });
}

Sink Sink::stepped(const Coordinates& steps) const {
  Sink sink = *this;
  for (Image* image : {&sink.output, &sink.residual, &sink.preactivation}) {
    for (int axis = 0; axis < pixel_axes; ++axis) image->stride[axis] *= steps[axis];
  }
  return sink;
}

bool Sink::has_even_pixels(const Coordinates& size) const {
  return std::min({output.even_axes(size), residual.even_axes(size),
                   preactivation.even_axes(size)}) == pixel_axes;
}

void Sink::end(Product& product, const Coordinates& size) const {
  product.residual = residual.rows(size);
  product.preactivation = preactivation.rows(size);
  product.output = output.rows(size);
  product.activation = activation;
  product.output_quantization = quantization;
}

void Sink::finish(const KernelTable& kernels, const Coordinates& size, Index channels,
                  const Image& sums) const {
  if (sums.data == output.data && !preactivation && activation.kind == Activation::Kind::none)
    return;
  for_each_run<4>(size, {sums, residual, preactivation, output},
                  [&](Index rows, const std::array<Matrix, 4>& run) {
                    Index columns = channels;
                    join_gapless(rows, columns, run);
                    treadle::finish(kernels, {rows, columns, run[0], run[1], run[2], run[3],
                                              activation, quantization});
                  });
}

}  // namespace treadle
