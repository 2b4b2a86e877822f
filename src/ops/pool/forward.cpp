#include "base/memory.hpp"
#include "ops/conv/patch.hpp"
#include "ops/pool/pool.hpp"

namespace treadle {
namespace {

constexpr Index box_floats = 16 * kib;
constexpr Index patch_floats = 64 * kib;

/// Large windows get smaller boxes, so that workers share images rather than each pixel's channels.
/// A copy keeps its large boxes, which share more of their margins.
Index box_values(const PoolGeometry& geometry, bool in_place) {
  constexpr Index box_reads = 256 * kib;
  return in_place ? smaller(box_floats, box_reads / geometry.correlation.taps()) : box_floats;
}

Correlation with_kernel(Correlation correlation, const Coordinates& kernel) {
  correlation.kernel = kernel;
  return correlation;
}

PoolGeometry checked_forward(const PoolSpec& spec, const Argument& input, const Argument& output,
                             const Argument& indices) {
  check_tensor(input);
  const PoolGeometry geometry(spec, input.shape);
  check_tensor(output, geometry.output_shape);
  if (indices.given) geometry.check_indices(indices);
  return geometry;
}

}  // namespace

PoolCall::Tiles::Tiles(const PoolGeometry& geometry, bool reads_in_place, bool has_indices)
    : in_place(reads_in_place),
      pieces(geometry.correlation.kernel, PoolLine::most_taps, PoolLine::most_taps),
      channels(geometry.channel_blocks(in_place)),
      boxes(boxes_for_patches(
          with_kernel(geometry.correlation, pieces.largest()), geometry.extents.output,
          larger(1, box_values(geometry, in_place) / larger(1, channels.largest())), 128,
          patch_floats / larger(1, channels.largest()))) {
  const Coordinates& box = boxes.largest();
  const Windows windows = with_kernel(geometry.correlation, pieces.largest()).largest_windows(box);
  Layout layout;
  patch_offset =
      layout.add_floats(in_place ? 0 : volume(Patch::copy_size(windows)) * channels.largest());
  pixels_offset = layout.add_floats(volume(box) * channels.largest());
  indices_offset = layout.add_floats(has_indices ? volume(box) * channels.largest() : 0);
  spans_offset = layout.add(box[3] * Index{sizeof(PoolSpan)});
  bytes = layout.bytes();
}

Index PoolCall::most_worker_bytes(const PoolGeometry& geometry) {
  return larger(Tiles(geometry, false, geometry.takes_maximum).bytes,
                Tiles(geometry, true, geometry.takes_maximum).bytes);
}

PoolCall::PoolCall(const PoolSpec& spec, const ConstTensorView& input, const TensorView& output,
                   int workers, const TensorView& indices)
    : geometry_(checked_forward(spec, {"input", input}, {"output", output}, {"indices", indices})),
      input_(Image::of({"input", input})),
      output_{Image::of({"output", output})},
      indices_(Image::of({"indices", indices})),
      tiles_(geometry_, input_.channel_stride == 1, indices.given()),
      needs_{workers_for(geometry_.cycles(), workers), 0, tiles_.bytes} {
  tiles_.channels.share(tiles_.boxes.count(), needs_.workers);
}

void PoolCall::run(Worker& worker) const {
  const KernelTable& kernels = *geometry_.correlation.kernels;
  const Index blocks = tiles_.channels.count();
  worker.phase(tiles_.boxes.count() * blocks, [&](Index tile) {
    std::byte* scratch = worker.own_scratch();
    const Box box = tiles_.boxes.at(tile / blocks);
    const Range channels = tiles_.channels.at(tile % blocks);
    const auto in_scratch = [&](Index offset, DataType type) {
      return Image::dense(scratch + offset, box.size, tiles_.channels.largest(), type);
    };
    const Sink sink = output_.from(box.corner, channels.begin);
    const Image pixels =
        sink.can_hold_sums() ? sink.output : in_scratch(tiles_.pixels_offset, DataType::f32);
    const Image given = indices_.from(box.corner, channels.begin);
    const bool stages_indices = given && (given.channel_stride != 1 || tiles_.pieces.count() > 1);
    const Image indices = stages_indices ? in_scratch(tiles_.indices_offset, DataType::s32) : given;
    for (Index piece = 0; piece < tiles_.pieces.count(); ++piece) {
      add_piece(input_.from({}, channels.begin), box, piece, channels.size(), pixels, indices,
                scratch);
    }
    sink.finish(kernels, box.size, channels.size(), pixels);
    if (stages_indices) copy_indices(kernels, box.size, channels.size(), indices, given);
  });
}

void PoolCall::add_piece(const Image& input, const Box& box, Index piece, Index channels,
                         const Image& pixels, const Image& indices, std::byte* scratch) const {
  const Correlation& correlation = geometry_.correlation;
  const KernelTable& kernels = *correlation.kernels;
  const Coordinates& size = geometry_.extents.input;
  const Box taps = tiles_.pieces.at(piece);
  Windows windows = correlation.windows(box);
  for (int axis = 0; axis < pixel_axes; ++axis) {
    windows[axis].first += taps.corner[axis] * windows[axis].dilation;
    windows[axis].taps = taps.size[axis];
  }
  const Patch patch = tiles_.in_place
                          ? Patch::in_place(input, size, windows)
                          : Patch::copy(kernels, {input}, size, channels, windows,
                                        {correlation.f32_stage(), tiles_.channels.largest()},
                                        scratch + tiles_.patch_offset);

  const bool divides = !geometry_.takes_maximum && piece + 1 == tiles_.pieces.count();
  const Index element = element_bytes(patch.image.type);
  const auto span = [&](int axis, Index output) {
    const Window& window = windows[axis];
    const Range inside = window.taps_inside(output, size[axis]);
    const Index position =
        patch.first[axis] + output * patch.stride[axis] + inside.begin * patch.dilation[axis];
    return PoolSpan{inside.size() > 0 ? position * patch.image.stride[axis] * element : 0,
                    inside.size(), divides ? geometry_.divisor(axis, box.corner[axis] + output) : 1,
                    geometry_.place(axis, window.first + output * window.stride +
                                              inside.begin * window.dilation)};
  };
  const auto step = [&](int axis) {
    Coordinates tap{};
    tap[axis] = 1;
    return PoolStep{patch.tap_bytes(tap), geometry_.place(axis, windows[axis].dilation)};
  };
  auto* columns = reinterpret_cast<PoolSpan*>(scratch + tiles_.spans_offset);
  for (Index x = 0; x < box.size[3]; ++x) columns[x] = span(3, x);
  const PoolStep steps[] = {step(1), step(2), step(3)};
  for_each_position({box.size[0], box.size[1], box.size[2], 1}, [&](const Coordinates& line) {
    kernels.pool({.takes_maximum = geometry_.takes_maximum,
                  .continues = piece > 0,
                  .count = box.size[3],
                  .channels = channels,
                  .input = patch.image.data + span(0, line[0]).offset,
                  .type = patch.image.type,
                  .slices = span(1, line[1]),
                  .rows = span(2, line[2]),
                  .columns = columns,
                  .slice_step = steps[0],
                  .row_step = steps[1],
                  .column_step = steps[2],
                  .pixels = pixels.floats(line),
                  .pixel_stride = pixels.stride[3],
                  .indices = {indices.from(line).data, indices.type, indices.stride[3]}});
  });
}

}  // namespace treadle
