#include "ops/conv/integer.hpp"

#include <algorithm>
#include <cstring>

#include "ops/conv/patch.hpp"
#include "ops/product/blocking.hpp"

namespace treadle {
namespace {

std::optional<QuantizedImages> images_for(const Correlation& c, DataType type,
                                          const Extents& extents, int workers, Index offset) {
  if (c.encoding == Encoding::rotated) return std::nullopt;
  return QuantizedImages(*c.kernels, type, extents.input, c.groups * c.inputs, workers, offset);
}

TileGrid cut_for_rows(const IntegerWeights& weights, Coordinates size, Index images, int workers) {
  const Correlation& c = weights.correlation();
  const Product product = weights.deepest_layer().product(nullptr);
  const ContractionKernel& kernel = product.packed.kernel();
  const Index row_bytes = RoundedRows(kernel.a.type, product.depth).row_bytes();
  // Each phase gets enough rows.
  const Index phases = c.scatters ? smaller(16, volume(c.stride)) : 1;
  const Index pixels = phases * std::clamp(a_block_bytes / row_bytes, many_rows, 5 * many_rows);
  size[0] = images;
  return {Boxes(size, pixels, pixels),
          weights.blocks(),
          ChannelBlocks(weights.block_outputs(), kernel.b.width, max_tile_columns),
          workers,
          2 * Index{kernel.tile_rows},
          kernel.lanes};
}

/// Copies one line of taps, for one line of outputs.
struct TapLine {
  void copy(Range outputs, Range taps) const {
    if (outputs.size() <= 0) return;
    const bool are_adjacent = window.dilation == 1 && pixels.row_stride == pitch;
    const Index together = are_adjacent ? taps.size() : 1;
    for (Index tap = taps.begin; tap < taps.end; tap += together) {
      Matrix source =
          pixels.from(window.first + outputs.begin * window.stride + tap * window.dilation, 0);
      source.row_stride *= window.stride;
      kernels.integers.convert(
          {outputs.size(), together * channels, source, rows.from(outputs.begin, tap * pitch)});
    }
  }

  void pad(Range outputs) const {
    const Index count = window.taps * pitch;
    for (Index output = outputs.begin; output < outputs.end; ++output) {
      if (rows.type == DataType::s16) {
        std::fill_n(reinterpret_cast<std::int16_t*>(rows.at(output, 0)), count, zero_point);
      } else {
        std::memset(rows.at(output, 0), zero_point, count);
      }
    }
  }

  void gather(Index width) const {
    // The outputs whose taps all fall inside the line.
    Range inner{0, window.outputs};
    const auto copy_edge = [&](Index output) {
      const Range taps = window.taps_inside(output, width);
      if (taps.size() == window.taps) return false;
      pad({output, output + 1});
      copy({output, output + 1}, taps);
      return true;
    };
    while (inner.size() > 0 && copy_edge(inner.begin)) ++inner.begin;
    while (inner.size() > 0 && copy_edge(inner.end - 1)) --inner.end;
    if (channels < pitch) pad(inner);
    copy(inner, {0, window.taps});
  }

  const KernelTable& kernels;
  const Window& window;
  Matrix pixels;  ///< The input's line.
  Matrix rows;    ///< From this line of taps on.
  Index channels;
  Index pitch;  ///< From one tap of a row to the next.
  std::int16_t zero_point;
};

}  // namespace

IntegerConv::IntegerConv(const IntegerWeights& weights, const Extents& extents, int workers,
                         Index offset)
    : weights_(weights),
      correlation_(weights.correlation()),
      extents_(extents),
      a_type_(weights.deepest_layer().kernel().a.type),
      images_(images_for(correlation_, a_type_, extents, workers, offset)),
      images_at_once_(images_ ? images_->capacity() : extents.output[0]),
      grid_(cut_for_rows(weights, extents.output, images_at_once_, workers)) {
  const Windows windows = correlation_.largest_windows(grid_.boxes().largest());
  const Index rows = volume(each(windows, &Window::outputs));
  const PackedLayer layer = weights.deepest_layer();
  const Index depth = layer.product(nullptr).depth;
  Layout layout;
  layout.add(layer.needs_bound(rows, 1).worker_bytes);
  rows_offset_ = images_ ? layout.add(rows * RoundedRows(a_type_, depth).row_bytes())
                         : layout.add_floats(rows * spread_stride(depth));
  sums_offset_ = layout.add_floats(rows * spread_stride(grid_.channels().largest()));
  needs_ = {workers, offset, layout.bytes()};
  if (images_) needs_.include(images_->needs());
}

void IntegerConv::run(Worker& worker, const DataPass& whole) const {
  for (Index first = 0; first < extents_.output[0]; first += images_at_once_) {
    const Index count = smaller(images_at_once_, extents_.output[0] - first);
    DataPass pass = whole;
    pass.input = whole.input.from({first, 0, 0, 0});
    pass.output = whole.output.from({first, 0, 0, 0});
    if (images_) images_->fill(worker, pass.input.image, count, pass.input.quantization);
    worker.phase(grid_.count(), [&](Index number) {
      const TileGrid::Tile tile = grid_.at(number);
      Box box = tile.pixels();
      box.size[0] = smaller(box.size[0], count - box.corner[0]);
      if (volume(box.size) <= 0) return;
      correlation_.for_each_phase(
          box, [&](const Windows& windows) { run_phase(worker, pass, tile, box, windows); });
    });
  }
}

void IntegerConv::run_phase(const Worker& worker, const DataPass& pass, const TileGrid::Tile& tile,
                            const Box& box, const Windows& windows) const {
  const KernelTable& kernels = *correlation_.kernels;
  const Coordinates size = each(windows, &Window::outputs);
  Product product = weights_.product(pass.weights, tile.group, windows);
  const Range columns{tile.channels.begin, smaller(tile.channels.end, product.columns)};
  product.rows = volume(size);
  product.has_rounded_rows = images_.has_value();
  product.a = images_ ? gather_rows(worker, tile.group, windows)
                      : copy_float_rows(worker, pass.input, windows);

  const Sink sink = pass.output
                        .from(box.moved_by(each(windows, &Window::place)).corner,
                              tile.group * weights_.block_outputs())
                        .stepped(each(windows, &Window::place_step));
  const bool writes_sink = sink.has_even_pixels(size);
  const Image sums =
      Image::dense(worker.own_scratch() + sums_offset_, size, spread_stride(columns.size()),
                   sink.output.type == DataType::s32 ? DataType::s32 : DataType::f32);
  if (writes_sink) {
    sink.end(product, size);
  } else {
    product.output = sums.rows(size).from(0, -columns.begin);
  }
  ProductPlan plan = plan_blocks(kernels, product);
  plan.streams_rows = false;
  run_product_block(product, plan, {0, product.rows}, columns, worker.own_scratch());
  if (!writes_sink) sink.from({}, columns.begin).finish(kernels, size, columns.size(), sums);
}

Matrix IntegerConv::copy_float_rows(const Worker& worker, const Source& input,
                                    const Windows& windows) const {
  const Correlation& c = correlation_;
  const Patch::Format format{AStage(c.kernels->select()), spread_stride(c.inputs)};
  const Patch patch = Patch::copy(*c.kernels, input, extents_.input, c.inputs, windows, format,
                                  worker.own_scratch() + rows_offset_);
  return f32_rows(patch.image.data, format.pixel_stride);
}

Matrix IntegerConv::gather_rows(const Worker& worker, Index block, const Windows& windows) const {
  const Index pitch = weights_.block_inputs();
  const Coordinates taps = each(windows, &Window::taps);
  const RoundedRows layout(a_type_, volume(taps) * pitch);
  const Matrix all_rows = layout.at(worker.own_scratch() + rows_offset_);
  const Image images = images_.value().images(worker).from({}, block * pitch);
  const Range outputs{0, windows[3].outputs};
  Matrix rows = all_rows;
  for_each_line(windows, [&](const Coordinates& output, const Coordinates&) {
    const Index image = windows[0].first + output[0];
    const Quantization quantization = images_.value().quantizations(worker)[image];
    for (Index row = 0; row < outputs.end; ++row) {
      std::memcpy(layout.scales(rows.from(row, 0)), &quantization, sizeof quantization);
    }
    Index k = 0;
    for_each_position({1, taps[1], taps[2], smaller(taps[3], 1)}, [&](const Coordinates& tap) {
      Coordinates at{image, 0, 0, 0};
      bool is_inside = true;
      for (const int axis : {1, 2}) {
        const Window& window = windows[axis];
        at[axis] = window.first + output[axis] * window.stride + tap[axis] * window.dilation;
        is_inside &= at[axis] >= 0 && at[axis] < extents_.input[axis];
      }
      const TapLine line{*correlation_.kernels,
                         windows[3],
                         {images.from(at).data, a_type_, images.stride[3]},
                         rows.from(0, k),
                         weights_.groups_in(block) * correlation_.inputs,
                         pitch,
                         static_cast<std::int16_t>(quantization.zero_point)};
      is_inside ? line.gather(extents_.input[3]) : line.pad(outputs);
      k += taps[3] * pitch;
    });
    rows = rows.from(outputs.end, 0);
  });
  return all_rows;
}

}  // namespace treadle
