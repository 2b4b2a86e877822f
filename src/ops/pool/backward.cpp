#include <numeric>

#include "base/memory.hpp"
#include "ops/pool/pool.hpp"

namespace treadle {
namespace {

/// It also bounds the chains of additions.
constexpr Index piece_outputs = PoolLine::most_taps;
/// Larger boxes copy fewer outputs twice.
constexpr Index gradient_box_floats = 32 * kib;

PoolGeometry checked_backward(const PoolSpec& spec, const Argument& output_gradient,
                              const Argument& indices, const Argument& input_gradient) {
  check_tensor(input_gradient);
  const PoolGeometry geometry(spec, input_gradient.shape, input_gradient.name);
  check_tensor(output_gradient, geometry.output_shape);
  if (indices.given || geometry.takes_maximum) geometry.check_indices(indices);
  return geometry;
}

Index window_reach(const Correlation& correlation, int axis) {
  return (correlation.kernel[axis] - 1) * correlation.dilation[axis] + 1;
}

/// Those of `outputs` whose windows span any of these inputs, along one axis.
Range readers_of(const Correlation& correlation, int axis, Range inputs, Range outputs) {
  const Index stride = correlation.stride[axis];
  const Index padding = correlation.padding[axis];
  const Index earliest = larger(0, inputs.begin + padding + 1 - window_reach(correlation, axis));
  const Index begin = larger(outputs.begin, ceil_div(earliest, stride));
  return {begin, larger(begin, smaller(outputs.end, ceil_div(inputs.end + padding, stride)))};
}

/// None if the windows of an average differ in it. Those between the first and the last cannot.
std::optional<float> common_divisor(const PoolGeometry& geometry) {
  for (int axis = 1; axis < pixel_axes && !geometry.takes_maximum; ++axis) {
    const auto whole = float(geometry.correlation.kernel[axis]);
    if (geometry.divisor(axis, 0) != whole ||
        geometry.divisor(axis, geometry.extents.output[axis] - 1) != whole) {
      return std::nullopt;
    }
  }
  return geometry.takes_maximum ? 1 : float(geometry.correlation.taps());
}

bool can_read_in_place(const Image& gradients, const Image& indices) {
  const bool lie_alike = indices.type == DataType::s32 && indices.channel_stride == 1 &&
                         indices.stride == gradients.stride;
  return gradients.has_f32_pixels() && (!indices || lie_alike);
}

Range range_along(const Box& box, int axis) {
  return {box.corner[axis], box.corner[axis] + box.size[axis]};
}

}  // namespace

PoolBackwardCall::Tiles::Tiles(const PoolGeometry& geometry, bool is_channels_last)
    : channels(geometry.channel_blocks(is_channels_last)),
      boxes(geometry.extents.input, gradient_box_floats / larger(16, channels.largest()), 128) {
  const Coordinates& box = boxes.largest();
  Coordinates readers{};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    const Index reach = box[axis] - 1 + window_reach(geometry.correlation, axis);
    readers[axis] =
        smaller(geometry.extents.output[axis], ceil_div(reach, geometry.correlation.stride[axis]));
  }
  const Index staged = smaller(piece_outputs, volume(readers)) * channels.largest();
  Layout layout;
  gradients_offset = layout.add_floats(staged);
  indices_offset = layout.add_floats(geometry.takes_maximum ? staged : 0);
  pixels_offset = layout.add_floats(volume(box) * channels.largest());
  spans_offset =
      layout.add(larger(box[3], smaller(piece_outputs, readers[3])) * Index{sizeof(PoolSpan)});
  bytes = layout.bytes();
}

Index PoolBackwardCall::most_worker_bytes(const PoolGeometry& geometry) {
  return larger(Tiles(geometry, false).bytes, Tiles(geometry, true).bytes);
}

PoolBackwardCall::PoolBackwardCall(const PoolSpec& spec, const ConstTensorView& output_gradient,
                                   const ConstTensorView& indices, const TensorView& input_gradient,
                                   int workers)
    : geometry_(checked_backward(spec, {"output_gradient", output_gradient}, {"indices", indices},
                                 {"input_gradient", input_gradient})),
      output_gradient_{Image::of({"output_gradient", output_gradient})},
      indices_(Image::of({"indices", indices})),
      input_gradient_{Image::of({"input_gradient", input_gradient})},
      divisor_(common_divisor(geometry_)),
      reads_in_place_(divisor_ && can_read_in_place(output_gradient_.image, indices_)),
      tiles_(geometry_, input_gradient_.output.channel_stride == 1),
      needs_{workers_for(geometry_.cycles(), workers), 0, tiles_.bytes} {
  tiles_.channels.share(tiles_.boxes.count(), needs_.workers);
}

void PoolBackwardCall::run(Worker& worker) const {
  const Index blocks = tiles_.channels.count();
  worker.phase(tiles_.boxes.count() * blocks, [&](Index tile) {
    std::byte* scratch = worker.own_scratch();
    auto* columns = reinterpret_cast<PoolSpan*>(scratch + tiles_.spans_offset);
    const Box box = tiles_.boxes.at(tile / blocks);
    const Range channels = tiles_.channels.at(tile % blocks);
    const Sink sink = input_gradient_.from(box.corner, channels.begin);
    const Image pixels = sink.can_hold_sums() ? sink.output
                                              : Image::dense(scratch + tiles_.pixels_offset,
                                                             box.size, tiles_.channels.largest());
    Box readers{};
    for (int axis = 0; axis < pixel_axes; ++axis) {
      const Range outputs = readers_of(geometry_.correlation, axis, range_along(box, axis),
                                       {0, geometry_.extents.output[axis]});
      readers.corner[axis] = outputs.begin;
      readers.size[axis] = outputs.size();
    }
    const Boxes pieces(readers.size, piece_outputs, piece_outputs);
    if (pieces.count() == 0) gather({}, box, channels.size(), false, pixels, columns);
    for (Index number = 0; number < pieces.count(); ++number) {
      const Piece piece = stage(pieces.at(number).moved_by(readers.corner), channels, scratch);
      if (!divisor_) divide(piece, channels.size(), columns);
      gather(piece, box, channels.size(), number > 0, pixels, columns);
    }
    sink.finish(*geometry_.correlation.kernels, box.size, channels.size(), pixels);
  });
}

PoolBackwardCall::Piece PoolBackwardCall::stage(const Box& outputs, Range channels,
                                                std::byte* scratch) const {
  if (reads_in_place_) {
    return {outputs, output_gradient_.image.from(outputs.corner, channels.begin),
            indices_.from(outputs.corner, channels.begin)};
  }
  const KernelTable& kernels = *geometry_.correlation.kernels;
  const Index stride = tiles_.channels.largest();
  const Piece piece{
      outputs, Image::dense(scratch + tiles_.gradients_offset, outputs.size, stride),
      Image::dense(scratch + tiles_.indices_offset, outputs.size, stride, DataType::s32)};
  output_gradient_.from(outputs.corner, channels.begin)
      .copy(kernels, outputs.size, channels.size(), piece.gradients);
  if (geometry_.takes_maximum) {
    copy_indices(kernels, outputs.size, channels.size(),
                 indices_.from(outputs.corner, channels.begin), piece.indices);
  }
  return piece;
}

/// As an average over windows of one tap, in place.
void PoolBackwardCall::divide(const Piece& piece, Index channels, PoolSpan* columns) const {
  const Image& gradients = piece.gradients;
  const Coordinates& size = piece.outputs.size;
  const auto span = [&](int axis, Index output) {
    return PoolSpan{output * gradients.stride[axis] * 4, 1,
                    geometry_.divisor(axis, piece.outputs.corner[axis] + output)};
  };
  for (Index x = 0; x < size[3]; ++x) columns[x] = span(3, x);
  for_each_position({size[0], size[1], size[2], 1}, [&](const Coordinates& line) {
    geometry_.correlation.kernels->pool({.takes_maximum = false,
                                         .continues = false,
                                         .count = size[3],
                                         .channels = channels,
                                         .input = gradients.data + span(0, line[0]).offset,
                                         .type = DataType::f32,
                                         .slices = span(1, line[1]),
                                         .rows = span(2, line[2]),
                                         .columns = columns,
                                         .slice_step = {},
                                         .row_step = {},
                                         .column_step = {},
                                         .pixels = gradients.floats(line),
                                         .pixel_stride = gradients.stride[3]});
  });
}

void PoolBackwardCall::gather(const Piece& piece, const Box& box, Index channels, bool continues,
                              const Image& pixels, PoolSpan* columns) const {
  const Correlation& correlation = geometry_.correlation;
  const Image& gradients = piece.gradients;
  // The outputs that read one input are this far apart.
  Coordinates spacing{};
  for (int axis = 0; axis < pixel_axes; ++axis) {
    spacing[axis] =
        correlation.dilation[axis] / std::gcd(correlation.dilation[axis], correlation.stride[axis]);
  }
  const auto span = [&](int axis, Index pixel) {
    const Index input = box.corner[axis] + pixel;
    Range readers =
        readers_of(correlation, axis, {input, input + 1}, range_along(piece.outputs, axis));
    const Index dilation = correlation.dilation[axis];
    if (dilation > 1) {
      const Index position = input + correlation.padding[axis];
      while (readers.size() > 0 &&
             (position - readers.begin * correlation.stride[axis]) % dilation != 0)
        ++readers.begin;
    }
    return PoolSpan{
        .offset = (readers.begin - piece.outputs.corner[axis]) * gradients.stride[axis] * 4,
        .taps = dilation > 1 ? ceil_div(readers.size(), spacing[axis]) : readers.size(),
        .place = geometry_.place(axis, input)};
  };
  const auto step = [&](int axis) { return PoolStep{spacing[axis] * gradients.stride[axis] * 4}; };
  for (Index x = 0; x < box.size[3]; ++x) columns[x] = span(3, x);
  for_each_position({box.size[0], box.size[1], 1, 1}, [&](Coordinates line) {
    const PoolSpan image = span(0, line[0]);
    PoolSpan slices = span(1, line[1]);
    slices.divisor = divisor_.value_or(1);
    slices.offset += image.offset;
    slices.taps *= image.taps;  // The piece may lack this image.
    for (; line[2] < box.size[2]; ++line[2]) {
      correlation.kernels->pool_gradient({.takes_maximum = geometry_.takes_maximum,
                                          .continues = continues,
                                          .count = box.size[3],
                                          .channels = channels,
                                          .input = gradients.data,
                                          .type = DataType::f32,
                                          .slices = slices,
                                          .rows = span(2, line[2]),
                                          .columns = columns,
                                          .slice_step = step(1),
                                          .row_step = step(2),
                                          .column_step = step(3),
                                          .pixels = pixels.floats(line),
                                          .pixel_stride = pixels.stride[3],
                                          .indices = {piece.indices.data, DataType::s32}});
    }
  });
}

}  // namespace treadle
