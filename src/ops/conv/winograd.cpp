#include "ops/conv/winograd.hpp"

#include <algorithm>

#include "base/memory.hpp"
#include "ops/conv/patch.hpp"
#include "ops/conv/winograd_guard.hpp"
#include "ops/prefetch.hpp"
#include "ops/product/blocking.hpp"

namespace treadle {
namespace {

/// The outputs whose products are held at once.
constexpr Index step_outputs = 64;
/// Fewer rows would leave the products waiting for their weights.
constexpr Index fewest_tiles = 4;
/// A group has at least one vector of outputs, of four lanes or more.
constexpr Index most_step_groups = step_outputs / 4;

/// Narrow groups are transformed side by side, as many as fill a step.
Index groups_per_step(const Correlation& c) {
  const bool is_narrow = c.kernel[1] == 1 && c.inputs <= step_outputs &&
                         step_outputs % c.outputs == 0 && c.outputs % c.kernels->lanes == 0;
  return is_narrow ? smaller(c.groups, step_outputs / c.outputs) : 1;
}

/// The channels of the planes that a worker holds at once.
Index held_inputs(const Correlation& c) { return groups_per_step(c) * c.kernel[1] * c.inputs; }
Index held_outputs(const Correlation& c) {
  return smaller(step_outputs, groups_per_step(c) * c.outputs);
}

/// Few tiles keep their planes in L2. Many share the reading of weights that do not fit there.
Boxes cut_boxes(const Correlation& c, const WinogradTiles& tiles, const Extents& extents) {
  const Index cached = quotient(96 * kib, tiles.planes() * (held_inputs(c) + held_outputs(c)));
  const bool streams = tiles.planes() * c.kernel[1] * c.inputs * c.outputs > 512 * kib;
  const Index count = smaller(most_box_tiles, larger(cached, streams ? 64 : 24));
  return {extents.output, count, count / 2, tiles.unit()};
}

TileGrid cut_tiles(const Correlation& c, const Boxes& boxes, int workers) {
  // Narrow groups count as one, whose blocks of channels run across them.
  const bool are_joined = groups_per_step(c) > 1;
  const Index channels = are_joined ? c.groups * c.outputs : c.outputs;
  const Index most = are_joined ? step_outputs : round_up(channels, step_outputs);
  return {boxes,        are_joined ? 1 : c.groups, {channels, step_outputs, most}, workers,
          fewest_tiles, c.kernels->lanes};
}

}  // namespace

WinogradWeights::WinogradWeights(const Correlation& correlation, const WinogradKernels& form)
    : correlation_(correlation),
      form_(form),
      depth_(correlation.kernel[1] * correlation.inputs),
      plane_depth_(depth_ | 1),
      panels_(correlation.kernels->select(),
              WinogradTiles(correlation, form).planes() * plane_depth_, correlation.outputs),
      group_bytes_(round_up(panels_.bytes(), cache_line_bytes)) {}

void WinogradWeights::pack(Worker& worker, const Filter& filter, std::byte* data,
                           std::atomic_ref<bool> is_refused) const {
  const Correlation& c = correlation_;
  const Index slice_taps = c.kernel[2] * c.kernel[3];
  const Index width = panels_.kernel().b.width;
  const Index row_floats = at(data, 0, 0, 0, 0).group_bytes / 4;
  Index plane_points[WinogradTiles::most_points];
  for (Index plane = 0; plane < WinogradTiles(c, form_).planes(); ++plane) {
    plane_points[plane] = plane * plane_depth_ * row_floats;
  }
  FilterInspection inspection(c);
  FilterPieces(c).for_each(
      worker, filter, [&](Index group, Range inputs, Range outputs, const Image& piece) {
        if (is_refused || inspection.finds_fault(inputs, outputs, piece)) {
          is_refused = true;
          return;
        }
        // Whole vectors, so that the panels' padding is defined.
        const Index padded = round_up(outputs.size(), c.kernels->lanes);
        for (Index row = 0; padded > outputs.size() && row < inputs.size() * c.taps(); ++row) {
          std::fill(piece.floats({0, 0, 0, row}) + outputs.size(),
                    piece.floats({0, 0, 0, row}) + padded, 0.0F);
        }
        for (Index slice = 0; slice < c.kernel[1]; ++slice) {
          Index tap_points[WinogradTiles::most_points];
          for (Index i = 0; i < slice_taps; ++i) {
            const Index tap = slice * slice_taps + i;
            tap_points[i] = (c.scatters ? c.taps() - 1 - tap : tap) * piece.stride[3];
          }
          for (Index column = 0; column < padded; column += width) {
            const Panels target =
                at(data, group, 0, slice * c.inputs + inputs.begin, outputs.begin + column);
            form_.weights({.channels = smaller(width, padded - column),
                           .source = piece.floats() + column,
                           .source_points = tap_points,
                           .target = reinterpret_cast<float*>(target.data),
                           .target_points = plane_points,
                           .repeats = inputs.size(),
                           .source_step = piece.stride[0],
                           .target_step = row_floats});
          }
        }
      });
}

Winograd::Winograd(const WinogradWeights& weights, const WinogradKernels& form,
                   const DirectWeights& direct, const Filter* plain, const Extents& extents,
                   int workers)
    : weights_(weights),
      correlation_(weights.correlation_),
      fallback_weights_(direct, plain),
      tiles_(correlation_, form),
      extents_(extents),
      grid_(cut_tiles(correlation_, cut_boxes(correlation_, tiles_, extents), workers)) {
  const Coordinates& box = grid_.boxes().largest();
  const Index tiles = tiles_.count(box);
  const Index outputs = held_outputs(correlation_);
  Layout layout;
  // The transforms and the fallback take turns at the start.
  layout.add(larger(tiles_.reading_bytes(box), Fallback::scratch_bytes(direct, box)));
  inputs_offset_ =
      layout.add_floats(Planes::floats(tiles_.planes(), tiles, held_inputs(correlation_)));
  products_offset_ = layout.add_floats(Planes::floats(tiles_.planes(), tiles, outputs));
  magnitudes_offset_ =
      layout.add_floats(groups_per_step(correlation_) * volume(tiles_.read_size(box)));
  sums_offset_ = layout.add_floats(volume(box) * spread_stride(outputs));
  worker_bytes_ = layout.bytes();
}

double Winograd::cycles(const Correlation& c, const WinogradKernels& form, const Extents& extents,
                        bool packs) {
  const WinogradTiles tiles(c, form);
  const int lanes = c.kernels->lanes;
  const auto points = double(c.groups * tiles.planes());
  const auto count = double(tiles.count(extents.output));
  const auto output_vectors = double(ceil_div(c.outputs, lanes));
  const double weight_vectors = points * double(c.kernel[1] * c.inputs) * output_vectors;
  const double reading = reading_cycles(weight_vectors * lanes * 4);
  const auto boxes = double(cut_boxes(c, tiles, extents).count());
  const double all_reading = reading * boxes;
  constexpr double cycles_per_product = 150;
  const double work = weight_vectors * count + cycles_per_product * points * boxes;
  constexpr double cycles_per_point = 7;
  const double transforms = cycles_per_point * points * count *
                            (double(c.kernel[1] * ceil_div(c.inputs, lanes)) + output_vectors);
  return (work > all_reading ? work : all_reading) + transforms +
         (packs ? reading + cycles_per_point * weight_vectors : 0);
}

void Winograd::run(Worker& worker, const DataPass& pass) const {
  worker.phase(grid_.count(), [&](Index tile) { run_tile(worker, pass, grid_.at(tile)); });
}

void Winograd::run_tile(const Worker& worker, const DataPass& pass,
                        const TileGrid::Tile& tile) const {
  const Correlation& c = correlation_;
  std::byte* const scratch = worker.own_scratch();
  const Box box = tile.pixels();
  if (volume(box.size) == 0) return;
  const Index first = tile.group * c.outputs;
  const Range channels{first + tile.channels.begin, first + tile.channels.end};
  const Range groups{quotient(channels.begin, c.outputs), ceil_div(channels.end, c.outputs)};
  const Index tiles = tiles_.count(box.size);
  const Planes inputs(scratch + inputs_offset_, tiles, groups.size() * weights_.depth_);
  TileSet tripped[most_step_groups];
  read(pass, box, groups, inputs, tripped, scratch);
  TileSet unused = tripped[0];
  for (Index part = 1; part < groups.size(); ++part) unused &= tripped[part];

  for (Index channel = channels.begin; channel < channels.end; channel += step_outputs) {
    const Range step{channel, smaller(channel + step_outputs, channels.end)};
    const auto outputs_of = [&](Index group) {
      const Index start = group * c.outputs;
      return Range{larger(step.begin - start, 0), smaller(step.end - start, c.outputs)};
    };
    const auto column_of = [&](Index group) { return larger(group * c.outputs - step.begin, 0); };
    const Planes products(scratch + products_offset_, tiles, step.size());
    const Sink sink = pass.output.from(box.corner, channel);
    const PrefetchRange written = sink.output.prefetch_range(box.size, step.size());
    const PrefetchRange upcoming = upcoming_input(pass, tile, step.end);
    for (Index group = groups.begin, part = 0; group < groups.end; ++group, ++part) {
      multiply(inputs.from(part * weights_.depth_), tiles, tripped[part], pass.weights, group,
               outputs_of(group), products.from(column_of(group)),
               part_of(written, groups.size(), part), part_of(upcoming, groups.size(), part));
    }
    const Image sums = sums_for(sink, box, step.size(), scratch + sums_offset_);
    tiles_.write_output(products, box.size, unused, step.size(), pass.bias + channel, sums,
                        scratch);
    for (Index group = groups.begin, part = 0; group < groups.end; ++group, ++part) {
      if (tripped[part].none()) continue;
      Fallback{fallback_weights_,
               pass,
               extents_.input,
               tiles_,
               box,
               tripped[part],
               group,
               outputs_of(group),
               sums.from({}, column_of(group))}
          .run(worker);
      if (outputs_of(group).begin == 0) tripped_ += Index(tripped[part].count());
    }
    sink.finish(*c.kernels, box.size, step.size(), sums);
  }
}

void Winograd::read(const DataPass& pass, const Box& box, Range groups, const Planes& inputs,
                    TileSet* tripped, std::byte* scratch) const {
  const Correlation& c = correlation_;
  MagnitudeMap magnitudes(*c.kernels, scratch + magnitudes_offset_, tiles_.read_size(box.size),
                          groups.size(), c.inputs);
  tiles_.read_input(pass.input.from({}, groups.begin * c.inputs), extents_.input, box,
                    groups.size() * c.inputs, inputs, magnitudes, scratch);
  magnitudes.widen(c.kernel);
  for (Index part = 0; part < groups.size(); ++part) {
    tripped[part] = tripped_tiles(tiles_, box.size, magnitudes, part);
  }
}

PrefetchRange Winograd::upcoming_input(const DataPass& pass, const TileGrid::Tile& tile,
                                       Index next_channel) const {
  const Correlation& c = correlation_;
  const Boxes& boxes = grid_.boxes();
  const Index group = quotient(next_channel, c.outputs);
  const bool ends_box = group == c.groups;
  if (group * c.outputs < next_channel || (ends_box && tile.box_number + 1 == boxes.count())) {
    return {};
  }
  return range_read_by(c, ends_box ? boxes.at(tile.box_number + 1) : tile.box,
                       pass.input.image.from({}, ends_box ? 0 : group * c.inputs), extents_.input,
                       groups_per_step(c) * c.inputs);
}

void Winograd::multiply(const Planes& inputs, Index tiles, const TileSet& skipped,
                        std::byte* weights, Index group, Range outputs, const Planes& products,
                        const PrefetchRange& written, const PrefetchRange& upcoming) const {
  RowPlace places[most_box_tiles];
  Index rows = 0;
  for (Index tile = 0; tile < tiles; ++tile) {
    if (!skipped[tile])
      places[rows++] = {tile * inputs.tile_stride * 4, tile * products.tile_stride};
  }
  if (rows == 0) return;

  const ContractionKernel& kernel = weights_.panels_.kernel();
  const WinogradKernels& form = tiles_.form();
  const Index depth = weights_.depth_;
  const Index block = depth_block(kernel, depth);
  const Panels corner = weights_.at(weights, group, 0, 0, outputs.begin);
  const Index plane_bytes = weights_.plane_depth_ * corner.group_bytes;
  const Index row_bytes = weights_.form_.plane_columns * plane_bytes;
  std::byte* const next_outputs = outputs.end < correlation_.outputs
                                      ? weights_.at(weights, group, 0, 0, outputs.end).data
                                      : weights_.at(weights, group + 1, 0, 0, 0).data;
  // Small planes are fetched a row at a time, since a prefetcher for each would cost too much.
  const Index span = depth == block && depth * outputs.size() <= 4 * kib ? form.plane_columns : 1;
  const Index spans = quotient(tiles_.planes(), span);
  const Index panels = ceil_div(outputs.size(), kernel.b.width);
  const Index slots = span * kernel.prefetch_slots(rows, outputs.size(), block);

  Contraction work{.rows = rows,
                   .columns = outputs.size(),
                   .b = corner,
                   .sums_stride = products.tile_stride,
                   .places = rows < tiles ? places : nullptr};
  Prefetcher prefetcher;
  work.prefetcher = &prefetcher;
  for (Index row = 0, plane = 0, part = 0; row < form.plane_rows; ++row) {
    for (Index column = 0; column < form.plane_columns; ++column, ++plane) {
      std::byte* const b = corner.data + row * row_bytes + column * plane_bytes;
      for (Index k = 0; k < depth; k += block) {
        if (span == 1 || column == 0) {
          const std::byte* next = k + block < depth ? b + (k + block) * corner.group_bytes
                                  : column + span < form.plane_columns ? b + plane_bytes
                                  : row + 1 < form.plane_rows ? corner.data + (row + 1) * row_bytes
                                                              : next_outputs;
          const Index bytes = (span - 1) * plane_bytes + block * corner.group_bytes;
          prefetcher = make_prefetcher(slots, {{next, panels, bytes, corner.panel_bytes},
                                               part_of(written, spans, part),
                                               part_of(upcoming, spans, part)});
          if (k + block >= depth) ++part;
        }
        work.depth = smaller(block, depth - k);
        work.a = AStage(kernel).in_place(f32_rows(inputs.at(plane) + k, inputs.tile_stride));
        work.b.data = b + k * corner.group_bytes;
        work.sums = products.at(plane);
        work.accumulate = k > 0;
        kernel.contract(work);
      }
    }
  }
}

}  // namespace treadle
