#include "ops/conv/weight_gradient.hpp"

#include <cstring>
#include <utility>

#include "ops/conv/slices.hpp"
#include "ops/conv/winograd_guard.hpp"
#include "ops/prefetch.hpp"

namespace treadle {
namespace {

/// The outputs that a copy of the output's box holds: whole panels on every ISA.
constexpr Index factor_columns = 64;
constexpr Index most_direct_outputs = 256;

/// Narrow instructions need the pixels of each tap transposed, which costs about as much as
/// multiplying them by these outputs in f32.
constexpr double transposing_outputs = 8;
/// Of A, for such instructions.
constexpr Index narrow_block_rows = 128;

/// The time that narrow instructions would take, as a share of that in f32.
double narrow_share(const Correlation& c) {
  return 1 / c.kernels->select({.math = c.math}).speed +
         transposing_outputs / double(larger(1, smaller(c.outputs, most_direct_outputs)));
}

/// Only tiles gain enough on f32 to repay the copies.
const ContractionKernel& direct_kernel(const Correlation& c) {
  const ContractionKernel& narrow = c.kernels->select({.math = c.math});
  return narrow.needs_contiguous_a && narrow_share(c) < 1 ? narrow : c.kernels->select();
}

const WinogradKernels* choose_winograd(const Correlation& c, const Candidates& candidates,
                                       const Extents& extents) {
  if (!candidates.winograd) return nullptr;
  const WinogradKernels* best = nullptr;
  double least =
      direct_work(c, extents) * (direct_kernel(c).multiplies_in_f32() ? 1 : narrow_share(c));
  const double vectors =
      double(c.groups * c.kernel[1] * c.inputs) * double(ceil_div(c.outputs, c.kernels->lanes));
  for (const WinogradKernels& form : WinogradTiles::forms(c)) {
    const WinogradTiles tiles(c, form);
    // Each block transforms both of its factors, and at its end the sums, which costs some tiles.
    const double transforms =
        7 / double(smaller(c.inputs, 128)) + 7 / double(smaller(c.outputs, 128));
    const double cycles = vectors * double(tiles.planes()) *
                          (double(tiles.count(extents.output)) * (1.1 + transforms) + 12);
    if (cycles < least || (best == nullptr && !candidates.direct)) {
      least = cycles;
      best = &form;
    }
  }
  return best;
}

/// Pixels that are further apart crowd into a few sets of L2.
bool is_compact(const Correlation& c, const Source& source) {
  return source.has_f32_pixels(c.rounding()) && source.image.stride[3] < 4096;
}

Index block_inputs(const Correlation& c, const WinogradKernels* form) {
  if (form != nullptr) return WinogradTiles::most_channels;
  // Some hundreds of rows share each copy of the output.
  return smaller(256, larger(16, 640 / c.taps()));
}

Boxes direct_boxes(const Correlation& c, const Coordinates& size, Index inputs) {
  return boxes_for_patches(c, size, 448, 128, 80 * kib / spread_stride(inputs));
}

Boxes cut_boxes(const Correlation& c, const WinogradKernels* form, const Extents& extents,
                Index inputs) {
  if (form != nullptr) return {extents.output, 64, 32, WinogradTiles(c, *form).unit()};
  return direct_boxes(c, extents.output, inputs);
}

}  // namespace

WeightGradient::WeightGradient(const Correlation& correlation, const Candidates& candidates,
                               const Extents& extents, bool in_place, int workers)
    : correlation_(correlation),
      extents_(extents),
      depthwise_weights_(correlation),
      depthwise_(candidates.depthwise
                     ? std::make_optional<Depthwise>(depthwise_weights_, extents, in_place)
                     : std::nullopt),
      form_(choose_winograd(correlation, candidates, extents)),
      kernel_(form_ != nullptr || depthwise_ ? correlation.kernels->select()
                                             : direct_kernel(correlation)),
      groups_(depthwise_ ? 1 : correlation.groups),
      outputs_(correlation.outputs * (correlation.groups / groups_)),
      input_blocks_(correlation.inputs, depthwise_ ? correlation.inputs : 16,
                    block_inputs(correlation, form_)),
      output_blocks_(depthwise_ ? depthwise_->channels()
                                : ChannelBlocks(outputs_, factor_columns,
                                                form_ != nullptr ? WinogradTiles::most_channels
                                                                 : most_direct_outputs)),
      boxes_(depthwise_ ? depthwise_->boxes()
                        : cut_boxes(correlation, form_, extents, input_blocks_.largest())),
      group_bytes_(correlation.inputs * correlation.taps() * spread_stride(outputs_) * 4),
      slices_(count_slices(boxes_, groups_ * input_blocks_.count() * output_blocks_.count(),
                           groups_ * group_bytes_)) {
  Layout layout;
  if (depthwise_) {
    layout.add(depthwise_->worker_bytes());
  } else if (form_ != nullptr) {
    plan_winograd(layout);
  } else {
    plan_direct(layout);
  }
  const double weights =
      double(groups_ * outputs_) * double(correlation.inputs * correlation.taps());
  needs_ = {workers_for(weights * double(volume(extents.output) + 8) / 16, workers),
            slices_ * groups_ * group_bytes_, layout.bytes()};
}

const char* WeightGradient::algorithm() const {
  if (depthwise_) return correlation_.inputs == 1 ? "depthwise" : "narrow_groups";
  return form_ != nullptr ? WinogradTiles(correlation_, *form_).name() : "direct";
}

void WeightGradient::clear(const Image& sums, Index inputs, Index outputs) const {
  for (Index row = 0; row < inputs * correlation_.taps(); ++row) {
    std::memset(sums.floats({0, 0, 0, row}), 0, round_up(outputs, correlation_.kernels->lanes) * 4);
  }
}

void WeightGradient::run(Worker& worker, const Source& input, const Source& output,
                         const Filter& gradient, bool accumulate) const {
  const Correlation& c = correlation_;
  const Index blocks = groups_ * input_blocks_.count() * output_blocks_.count();
  struct Block {
    Index group;
    Range inputs;
    Range outputs;
    Image sums;
  };
  const auto block_at = [&](Index slice, Index index) {
    const Index group = index / output_blocks_.count() / input_blocks_.count();
    const Range inputs = input_blocks_.at(index / output_blocks_.count() % input_blocks_.count());
    const Range outputs = output_blocks_.at(index % output_blocks_.count());
    const Image sums =
        Image::dense(worker.shared_scratch() + (slice * groups_ + group) * group_bytes_,
                     filter_size(c, c.inputs), spread_stride(outputs_));
    return Block{group, inputs, outputs, sums.from({inputs.begin, 0, 0, 0}, outputs.begin)};
  };

  worker.phase(slices_ * blocks, [&](Index index) {
    const Block block = block_at(index / blocks, index % blocks);
    const Range boxes = even_part(boxes_.count(), slices_, index / blocks);
    if (depthwise_ || boxes.size() == 0) {
      clear(block.sums, block.inputs.size(), block.outputs.size());
      for (Index box = boxes.begin; depthwise_ && box < boxes.end; ++box) {
        depthwise_->add_gradient(input, output, boxes_.at(box), block.outputs, block.sums,
                                 worker.own_scratch());
      }
      return;
    }
    const Tile tile{.input = input.from({}, block.group * c.inputs + block.inputs.begin),
                    .output = output.from({}, block.group * c.outputs + block.outputs.begin),
                    .inputs = block.inputs.size(),
                    .outputs = block.outputs.size(),
                    .boxes = boxes,
                    .sums = block.sums,
                    .scratch = worker.own_scratch()};
    form_ != nullptr ? add_winograd(tile) : add_direct(tile);
  });
  worker.phase(blocks, [&](Index index) {
    const Block block = block_at(0, index);
    add_slices(*c.kernels, filter_size(c, block.inputs.size()), block.outputs.size(), block.sums,
               slices_, groups_ * group_bytes_,
               depthwise_ ? gradient.all_outputs(c).from({}, block.outputs.begin)
                          : gradient.at(block.group, block.inputs.begin, block.outputs.begin),
               accumulate);
  });
}

void WeightGradient::plan_direct(Layout& layout) {
  const Coordinates& box = boxes_.largest();
  const Index copied = volume(Patch::copy_size(correlation_.largest_windows(box)));
  direct_.patch = layout.add_floats(copied * spread_stride(input_blocks_.largest()));
  direct_.factor = layout.add_floats(volume(box) * factor_columns);
  direct_.places =
      layout.add(input_blocks_.largest() * correlation_.taps() * Index{sizeof(RowPlace)});
  direct_.terms = layout.add(volume(box) / box[3] * Index{sizeof(Term)});
  if (kernel_.multiplies_in_f32()) return;
  const Index rows = larger(narrow_block_rows, input_blocks_.largest());
  direct_.narrow_a = layout.add(AStage(kernel_).bytes(rows, volume(box)));
  direct_.narrow_b =
      layout.add(PackedMatrix(kernel_, volume(box), output_blocks_.largest()).bytes());
}

void WeightGradient::add_direct(const Tile& tile) const {
  for (Index index = tile.boxes.begin; index < tile.boxes.end; ++index) {
    const Box box = boxes_.at(index);
    const bool accumulate = index > tile.boxes.begin;
    if (kernel_.multiplies_in_f32()) {
      add_box(tile, box, boxes_.at(smaller(index + 1, boxes_.count() - 1)), accumulate);
    } else {
      add_narrow_box(tile, box, accumulate);
    }
  }
}

Patch WeightGradient::read_patch(const Tile& tile, const Box& box) const {
  const Correlation& c = correlation_;
  const Windows windows = c.windows(box);
  if (is_compact(c, tile.input) && Patch::is_inside(windows, extents_.input)) {
    return Patch::in_place(tile.input.image, extents_.input, windows);
  }
  const Index stride = tile.inputs <= 8 ? tile.inputs : spread_stride(tile.inputs);
  return Patch::copy(*c.kernels, tile.input, extents_.input, tile.inputs, windows,
                     {c.f32_stage(), stride}, tile.scratch + direct_.patch);
}

/// As `add_box`, on copies of both factors in the kernel's type and layouts.
void WeightGradient::add_narrow_box(const Tile& tile, const Box& box, bool accumulate) const {
  const Correlation& c = correlation_;
  const Index pixels = volume(box.size);
  const auto b =
      PackedMatrix(kernel_, pixels, tile.outputs).placed_at(tile.scratch + direct_.narrow_b);
  for (Index first = 0; first < tile.outputs; first += factor_columns) {
    const Index columns = smaller(factor_columns, tile.outputs - first);
    const Image factor = Image::dense(tile.scratch + direct_.factor, box.size, factor_columns);
    tile.output.from(box.corner, first).copy(*c.kernels, box.size, columns, factor);
    b.from(0, first).pack(f32_rows(factor.data, factor_columns), pixels, columns);
  }

  const Patch patch = read_patch(tile, box);
  Image a = Image::dense(tile.scratch + direct_.narrow_a, box.size, 1, kernel_.a.type);
  a.channel_stride = spread_stride(pixels, a.type);
  const Index element = element_bytes(a.type);
  auto* places = reinterpret_cast<RowPlace*>(tile.scratch + direct_.places);
  Index rows = 0;
  const auto flush = [&] {
    kernel_.contract({.rows = std::exchange(rows, 0),
                      .columns = tile.outputs,
                      .depth = pixels,
                      .a = AStage(kernel_).placed_rows(a.data),
                      .b = b.panels(),
                      .sums = tile.sums.floats(),
                      .accumulate = accumulate,
                      .places = places});
  };
  for_each_position(c.kernel, [&](const Coordinates& tap) {
    if (rows + tile.inputs > narrow_block_rows) flush();
    Image source = patch.steps();
    source.data += patch.output_bytes({}) + patch.tap_bytes(tap);
    Source{source}.copy(*c.kernels, box.size, tile.inputs, a.from({}, rows));
    for (Index i = 0; i < tile.inputs; ++i, ++rows) {
      places[rows] = {rows * a.channel_stride * element,
                      tile.sums.offset(tap) + i * tile.sums.stride[0]};
      std::memset(a.from({}, rows).data + pixels * element, 0,
                  (round_up(pixels, kernel_.a.group) - pixels) * element);
    }
  });
  flush();
}

/// The contraction kernel, with a row for each tap of each input, and pixels as the depth.
void WeightGradient::add_box(const Tile& tile, const Box& box, const Box& next,
                             bool accumulate) const {
  const Correlation& c = correlation_;
  const ContractionKernel& kernel = c.kernels->select();
  auto* places = reinterpret_cast<RowPlace*>(tile.scratch + direct_.places);
  auto* terms = reinterpret_cast<Term*>(tile.scratch + direct_.terms);
  const Patch patch = read_patch(tile, box);
  Index rows = 0;
  for_each_position(c.kernel, [&](const Coordinates& tap) {
    const RowPlace first{patch.tap_bytes(tap), tile.sums.offset(tap)};
    for (Index i = 0; i < tile.inputs; ++i)
      places[rows++] = {first.a + i * 4, first.sums + i * tile.sums.stride[0]};
  });
  const PrefetchRange next_input =
      range_read_by(c, next, tile.input.image, extents_.input, tile.inputs);
  const Image steps = patch.steps();

  for (Index first = 0; first < tile.outputs; first += factor_columns) {
    const Index columns = smaller(factor_columns, tile.outputs - first);
    const Source source = tile.output.from(box.corner, first);
    Image factor = source.image;
    if (!is_compact(c, source) || columns % c.kernels->lanes != 0) {
      const Index padded = round_up(columns, c.kernels->lanes);
      factor = Image::dense(tile.scratch + direct_.factor, box.size, padded);
      if (padded > columns) std::memset(factor.data, 0, volume(box.size) * padded * 4);
      source.copy(*c.kernels, box.size, columns, factor, c.rounding());
    }
    // A term is a run of pixels that is evenly spaced in both factors.
    const auto [runs, run] =
        split_axes(box.size, std::min(steps.even_axes(box.size), factor.even_axes(box.size)));
    Index term_count = 0;
    for_each_position(runs, [&](const Coordinates& at) {
      terms[term_count++] = {patch.output_bytes(at), factor.offset(at) * 4};
    });
    const bool has_more = first + columns < tile.outputs;
    const Box& next_output = has_more ? box : next;
    const Index next_first = has_more ? first + columns : 0;
    Prefetcher prefetcher = make_prefetcher(
        kernel.prefetch_slots(rows, columns, volume(run)) * term_count,
        {tile.output.image.from(next_output.corner, next_first)
             .prefetch_range(next_output.size, smaller(factor_columns, tile.outputs - next_first)),
         part_of(next_input, ceil_div(tile.outputs, factor_columns), first / factor_columns)});
    kernel.contract({.rows = rows,
                     .columns = columns,
                     .depth = volume(run),
                     .a = {patch.image.data, steps.rows(run).row_bytes(), 0},
                     .b = {factor.data, factor.rows(run).row_bytes(), Index{kernel.b.width} * 4},
                     .sums = tile.sums.floats() + first,
                     .accumulate = accumulate,
                     .places = places,
                     .terms = terms,
                     .term_count = term_count,
                     .prefetcher = &prefetcher});
  }
}

void WeightGradient::plan_winograd(Layout& layout) {
  const WinogradTiles tiles(correlation_, *form_);
  const Coordinates& box = boxes_.largest();
  const Index count = tiles.count(box);
  const Index depth = correlation_.kernel[1] * input_blocks_.largest();
  winograd_.sums =
      layout.add_floats(Planes::floats(tiles.planes(), depth, output_blocks_.largest()));
  // A box that trips needs its planes no more, so the direct buffers lie over them.
  Layout tripped = layout;
  plan_direct(tripped);
  winograd_.inputs = layout.add_floats(Planes::floats(tiles.planes(), count, depth));
  winograd_.outputs =
      layout.add_floats(Planes::floats(tiles.planes(), count, output_blocks_.largest()));
  winograd_.reading = layout.add(tiles.reading_bytes(box));
  winograd_.input_magnitudes = layout.add_floats(volume(tiles.read_size(box)));
  winograd_.output_magnitudes = layout.add_floats(volume(box));
  if (tripped.bytes() > layout.bytes()) layout = tripped;
}

/// Each plane is a product over the tiles, and the planes are transformed into taps at the end.
/// Boxes that trip the guard go straight to the taps.
void WeightGradient::add_winograd(const Tile& tile) const {
  const Correlation& c = correlation_;
  const Planes sums(tile.scratch + winograd_.sums, c.kernel[1] * tile.inputs, tile.outputs);
  Index passed = 0;
  Index tripped = 0;
  for (Index index = tile.boxes.begin; index < tile.boxes.end; ++index) {
    const Box box = boxes_.at(index);
    if (add_planes(tile, box, sums, passed > 0)) {
      ++passed;
    } else {
      add_tripped(tile, box, tripped++ > 0);
    }
  }
  if (tripped == 0) {
    write_taps(tile, sums, tile.sums);
    return;
  }
  tripped_ += tripped;
  if (passed == 0) return;
  // Each transform reads all its points before it writes any, so taps can take the first planes.
  const Image taps{.data = as_bytes(sums.data),
                   .stride = {sums.tile_stride, tile.inputs * sums.tile_stride,
                              c.kernel[3] * sums.plane_stride, sums.plane_stride}};
  write_taps(tile, sums, taps);
  Sink{tile.sums, tile.sums}.finish(*c.kernels, filter_size(c, tile.inputs), tile.outputs, taps);
}

bool WeightGradient::add_planes(const Tile& tile, const Box& box, const Planes& sums,
                                bool accumulate) const {
  const Correlation& c = correlation_;
  const ContractionKernel& kernel = c.kernels->select();
  const WinogradTiles tiles(c, *form_);
  const Index rows = c.kernel[1] * tile.inputs;
  const Index count = tiles.count(box.size);
  const Planes inputs(tile.scratch + winograd_.inputs, count, rows);
  const Planes outputs(tile.scratch + winograd_.outputs, count, tile.outputs);
  MagnitudeMap input_magnitudes(*c.kernels, tile.scratch + winograd_.input_magnitudes,
                                tiles.read_size(box.size), 1, tile.inputs);
  MagnitudeMap output_magnitudes(*c.kernels, tile.scratch + winograd_.output_magnitudes, box.size,
                                 1, tile.outputs);
  std::byte* reading = tile.scratch + winograd_.reading;
  tiles.read_input(tile.input, extents_.input, box, tile.inputs, inputs, input_magnitudes, reading);
  tiles.read_output(tile.output.from(box.corner), box.size, tile.outputs, outputs,
                    output_magnitudes, reading);
  if (trips_weight_gradient(tiles, c.kernel, box.size, input_magnitudes, output_magnitudes)) {
    return false;
  }
  for (Index plane = 0; plane < tiles.planes(); ++plane) {
    Prefetcher prefetcher =
        make_prefetcher(kernel.prefetch_slots(rows, tile.outputs, count),
                        {{as_bytes(inputs.at(plane + 1)), 1, inputs.plane_stride * 4},
                         {as_bytes(outputs.at(plane + 1)), 1, outputs.plane_stride * 4},
                         {as_bytes(sums.at(plane + 1)), 1, sums.plane_stride * 4}});
    kernel.contract(
        {.rows = rows,
         .columns = tile.outputs,
         .depth = count,
         .a = AStage(kernel).in_place(f32_rows(inputs.at(plane), inputs.tile_stride).transposed()),
         .b = {as_bytes(outputs.at(plane)), outputs.tile_stride * 4, Index{kernel.b.width} * 4},
         .sums = sums.at(plane),
         .sums_stride = sums.tile_stride,
         .accumulate = accumulate,
         .prefetcher = &prefetcher});
  }
  return true;
}

void WeightGradient::add_tripped(const Tile& tile, const Box& box, bool accumulate) const {
  // As one chain of additions, the whole box would lose digits.
  const Boxes parts = direct_boxes(correlation_, box.size, tile.inputs);
  for (Index index = 0; index < parts.count(); ++index) {
    const Box part = parts.at(index).moved_by(box.corner);
    add_box(tile, part, part, accumulate || index > 0);
  }
}

void WeightGradient::write_taps(const Tile& tile, const Planes& sums, const Image& taps) const {
  Index plane_points[WinogradTiles::most_points];
  Index tap_points[WinogradTiles::most_points];
  for (Index i = 0; i < WinogradTiles::most_points; ++i) {
    plane_points[i] = i * sums.plane_stride;
    tap_points[i] = i * taps.stride[3];
  }
  for (Index slice = 0; slice < correlation_.kernel[1]; ++slice) {
    form_->weight_gradient({.channels = tile.outputs,
                            .source = sums.data + slice * tile.inputs * sums.tile_stride,
                            .source_points = plane_points,
                            .target = taps.floats({0, slice, 0, 0}),
                            .target_points = tap_points,
                            .repeats = tile.inputs,
                            .source_step = sums.tile_stride,
                            .target_step = taps.stride[0]});
  }
}

}  // namespace treadle
