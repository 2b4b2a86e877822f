#include "ops/conv/winograd.hpp"

#include <algorithm>

#include "base/memory.hpp"
#include "ops/conv/patch.hpp"
#include "ops/lookahead.hpp"

namespace treadle {
namespace {

/// The outputs whose products are held at once.
constexpr Index step_outputs = 64;
/// Fewer rows would leave the products waiting for their weights.
constexpr Index fewest_tiles = 4;

/// Few tiles keep their planes in L2. Many share the reading of weights that do not fit there.
Boxes cut_boxes(const Correlation& c, const WinogradTiles& tiles, const Extents& extents) {
  const Index depth = c.kernel[1] * c.inputs;
  const Index cached = 96 * kib / (tiles.planes() * (depth + smaller(c.outputs, step_outputs)));
  const bool streams = tiles.planes() * depth * c.outputs > 512 * kib;
  const Index count = smaller(96, larger(cached, streams ? 64 : 24));
  return {extents.output, count, count / 2, tiles.unit()};
}

}  // namespace

WinogradWeights::WinogradWeights(const Correlation& correlation, const WinogradKernels& form)
    : correlation_(correlation),
      form_(form),
      depth_(correlation.kernel[1] * correlation.inputs),
      plane_depth_(depth_ | 1),
      panels_(correlation.kernels->f32, correlation.kernels->lanes,
              WinogradTiles(correlation, form).planes() * plane_depth_, correlation.outputs),
      group_bytes_(round_up(panels_.bytes(), cache_line_bytes)) {}

void WinogradWeights::pack(Worker& worker, const Filter& filter, std::byte* data) const {
  const Correlation& c = correlation_;
  const Index slice_taps = c.kernel[2] * c.kernel[3];
  const Index width = c.kernels->f32.b.width;
  const Index row_floats = at(data, 0, 0, 0, 0).group_bytes / 4;
  Index plane_points[WinogradTiles::most_points];
  for (Index plane = 0; plane < WinogradTiles(c, form_).planes(); ++plane) {
    plane_points[plane] = plane * plane_depth_ * row_floats;
  }
  FilterPieces(c).for_each(
      worker, filter, [&](Index group, Range inputs, Range outputs, const Image& piece) {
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
                   const Extents& extents, int workers)
    : weights_(weights),
      correlation_(weights.correlation_),
      tiles_(correlation_, form),
      extents_(extents),
      grid_(cut_boxes(correlation_, tiles_, extents), correlation_.groups,
            {correlation_.outputs, step_outputs, round_up(correlation_.outputs, step_outputs)},
            workers, fewest_tiles, correlation_.kernels->lanes) {
  const Coordinates& box = grid_.boxes().largest();
  const Index tiles = tiles_.count(box);
  const Index outputs = smaller(step_outputs, correlation_.outputs);
  Layout layout;
  inputs_offset_ = layout.add_floats(Planes::floats(tiles_.planes(), tiles, weights.depth_));
  products_offset_ = layout.add_floats(Planes::floats(tiles_.planes(), tiles, outputs));
  reading_offset_ = layout.add(tiles_.reading_bytes(box));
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
  const double all_reading = reading * double(cut_boxes(c, tiles, extents).count());
  const double work = weight_vectors * count;
  constexpr double cycles_per_point = 7;
  const double transforms = cycles_per_point * points * count *
                            (double(c.kernel[1] * ceil_div(c.inputs, lanes)) + output_vectors);
  return (work > all_reading ? work : all_reading) + transforms +
         (packs ? 2 * reading + cycles_per_point * weight_vectors : 0);
}

void Winograd::run(Worker& worker, const DataPass& pass) const {
  worker.phase(grid_.count(),
               [&](Index tile) { run_tile(pass, grid_.at(tile), worker.own_scratch()); });
}

void Winograd::run_tile(const DataPass& pass, const TileGrid::Tile& tile,
                        std::byte* scratch) const {
  const Correlation& c = correlation_;
  const Box box = tile.pixels();
  if (volume(box.size) == 0) return;
  const Boxes& boxes = grid_.boxes();
  const Index group = tile.group;
  const Range outputs = tile.channels;
  const Index tiles = tiles_.count(box.size);
  const Planes inputs(scratch + inputs_offset_, tiles, weights_.depth_);
  tiles_.read_input(pass.input.from({}, group * c.inputs), extents_.input, box, c.inputs, inputs,
                    scratch + reading_offset_);
  for (Index output = outputs.begin; output < outputs.end; output += step_outputs) {
    const Range step{output, smaller(output + step_outputs, outputs.end)};
    const Planes products(scratch + products_offset_, tiles, step.size());
    const Index channel = group * c.outputs + output;
    const Sink sink = pass.output.from(box.corner, channel);
    const bool is_last =
        step.end == c.outputs && c.groups == 1 && tile.box_number + 1 < boxes.count();
    multiply(inputs, tiles, pass.weights, group, step, products,
             sink.output.stretch(box.size, step.size()),
             is_last ? stretch_read_by(c, boxes.at(tile.box_number + 1), pass.input.image,
                                       extents_.input, c.inputs)
                     : Stretch{});
    const Image sums = sums_for(sink, box, step.size(), scratch + sums_offset_);
    tiles_.write_output(products, box.size, step.size(), pass.bias + channel, sums,
                        scratch + reading_offset_);
    sink.finish(*c.kernels, box.size, step.size(), sums);
  }
}

void Winograd::multiply(const Planes& inputs, Index tiles, std::byte* weights, Index group,
                        Range outputs, const Planes& products, const Stretch& written,
                        const Stretch& upcoming) const {
  const ContractionKernel& kernel = correlation_.kernels->f32;
  const Index columns = tiles_.form().plane_columns;
  const auto stored = [&](Index plane) {
    return plane / columns * weights_.form_.plane_columns + plane % columns;
  };
  const Index depth = weights_.depth_;
  const Index block = depth_block(kernel, depth);
  for (Index plane = 0; plane < tiles_.planes(); ++plane) {
    for (Index k = 0; k < depth; k += block) {
      const Index count = smaller(block, depth - k);
      const Panels next = k + count < depth
                              ? weights_.at(weights, group, stored(plane), k + count, outputs.begin)
                          : plane + 1 < tiles_.planes()
                              ? weights_.at(weights, group, stored(plane + 1), 0, outputs.begin)
                              : weights_.at(weights, group, 0, 0, outputs.end);
      Lookahead ahead = look_ahead(kernel.turns(tiles, outputs.size(), count),
                                   {{next.data, ceil_div(outputs.size(), kernel.b.width),
                                     block * next.group_bytes, next.panel_bytes},
                                    part_of(written, tiles_.planes(), plane),
                                    part_of(upcoming, tiles_.planes(), plane)});
      kernel.contract({.rows = tiles,
                       .columns = outputs.size(),
                       .depth = count,
                       .a = a_in_place(kernel, f32_rows(inputs.at(plane) + k, inputs.tile_stride)),
                       .b = weights_.at(weights, group, stored(plane), k, outputs.begin),
                       .sums = products.at(plane),
                       .sums_stride = products.tile_stride,
                       .accumulate = k > 0,
                       .lookahead = &ahead});
    }
  }
}

}  // namespace treadle
