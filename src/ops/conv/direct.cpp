#include "ops/conv/direct.hpp"

#include <algorithm>

#include "base/memory.hpp"
#include "ops/buffers.hpp"
#include "ops/conv/regions.hpp"
#include "ops/prefetch.hpp"
#include "ops/product/b_access.hpp"

namespace treadle {
namespace {

constexpr Index most_first_layer_inputs = 4;

/// The depth of one chain of additions, and so of the block of weights that is in use.
constexpr Index block_depth = 640;
constexpr Index most_block_terms = 128;
constexpr Index block_bytes = 160 * kib;

constexpr Index box_pixels = 256;
constexpr Index patch_bytes = 448 * kib;
constexpr Index patch_floats = patch_bytes / sizeof(float);
constexpr Index sums_floats = 64 * kib;

bool suits_first_layer(const Correlation& c) {
  return !c.scatters && c.groups == 1 && c.inputs <= most_first_layer_inputs && c.kernel[3] > 1 &&
         c.dilation[3] == 1 && c.stride[3] <= c.kernel[3] && c.kernel[3] * c.inputs <= block_depth;
}

/// Inputs that make one block with all their taps, or with several if that would be too few.
Index chunk_inputs(const Correlation& c) {
  const Index most = larger(64, round_down(block_depth / c.taps(), 64));
  return c.inputs <= most ? larger(c.inputs, 1)
                          : round_up(ceil_div(c.inputs, ceil_div(c.inputs, most)), 64);
}

/// Weights stay f32 without narrow instructions: many pixels share them, and widening would cost.
const ContractionKernel& direct_kernel(const Correlation& c, bool is_first_layer,
                                       bool has_plain_a) {
  const KernelQuery query{.math = c.math, .has_plain_a = has_plain_a || is_first_layer};
  if (!is_first_layer) return select_tiles(*c.kernels, query, c.inputs, c.outputs, c.taps());
  // A first layer's pixels are padded to whole groups, which must not undo the kernel's gain.
  const ContractionKernel& tiles = c.kernels->select(query);
  return c.inputs >= tiles.b.group ? tiles : c.kernels->select();
}

Boxes cut_boxes(const Correlation& c, const Extents& extents, const Patch::Format& format) {
  // Each phase gets enough rows.
  const Index phases =
      c.scatters ? smaller(4, smaller(c.stride[2], 4) * smaller(c.stride[3], 4)) : 1;
  // A short sum has few weights to keep, and its boxes are as large as whole pixels of sums allow.
  const bool is_short = c.taps() * c.inputs < block_depth / 4;
  const Index pixels =
      is_short ? std::clamp(sums_floats / larger(1, c.outputs), box_pixels / 2, 4 * box_pixels)
               : box_pixels;
  return boxes_for_patches(c, extents.output, pixels * phases, 128,
                           patch_bytes / format.pixel_bytes());
}

/// A group with little work does not repay a tile's set-up, so a tile takes a bundle of them. Their
/// channels then lie side by side in one patch, and in one block of sums.
Index largest_bundle(const Correlation& c, const AStage& stage, const Boxes& boxes) {
  constexpr Index tile_instructions = 32 * kib;
  if (c.groups == 1 || c.inputs > chunk_inputs(c) || stage.padded_depth(c.inputs) != c.inputs) {
    return 1;
  }
  const Index pixels = volume(boxes.largest());
  const Index copied = volume(Patch::copy_size(c.largest_windows(boxes.largest())));
  const Index instructions = pixels * c.taps() * c.inputs * ceil_div(c.outputs, c.kernels->lanes);
  const Index most = std::min({tile_instructions / larger(1, instructions),
                               patch_floats / larger(1, copied * c.inputs),
                               sums_floats / larger(1, pixels * c.outputs)});
  return std::clamp<Index>(most, 1, c.groups);
}

/// Room for so many pixels of any bundle. Smaller boxes take more groups, and must not need more.
Index bundle_floats(const Correlation& c, Index pixels, Index group_channels, Index most_floats) {
  if (c.groups == 1) return 0;
  return smaller(pixels * spread_stride(c.groups * group_channels),
                 most_floats + pixels * largest_row_padding);
}

/// The grid's groups are bundles. Unless each is a single group, they keep the workers busy, and so
/// the grid never cuts their channels.
TileGrid cut_tiles(const Correlation& c, const ContractionKernel& kernel, const Boxes& boxes,
                   Index bundle, int workers) {
  const ChannelBlocks channels(c.outputs, kernel.b.width,
                               larger(64, sums_floats / volume(boxes.largest())));
  const bool has_light_weights = c.taps() * c.inputs * c.outputs <
                                 boxes.count() * volume(boxes.largest()) * (c.inputs + c.outputs);
  return {boxes,
          smaller(c.groups, round_up(ceil_div(c.groups, bundle), workers)),
          channels,
          workers,
          2 * Index{kernel.tile_rows},
          c.kernels->lanes,
          has_light_weights};
}

/// Where pixels have no gaps, a line of taps is contiguous in both factors, and can be one term.
/// That changes no sum, and spares few channels most of their loops' set-up.
void join_terms(const ContractionKernel& kernel, Index tap_bytes, Term* terms, Contraction& work) {
  const Term step{work.depth * element_bytes(kernel.a.type), tap_bytes};
  const auto follows = [&](Index i) {
    return terms[i].a == terms[i - 1].a + step.a && terms[i].b == terms[i - 1].b + step.b;
  };
  Index line = 1;
  while (line < work.term_count && follows(line)) ++line;
  if (line == 1 || work.depth % kernel.b.group != 0 || work.term_count % line != 0) return;
  for (Index first = line; first < work.term_count; first += line) {
    for (Index i = first + 1; i < first + line; ++i) {
      if (!follows(i)) return;
    }
  }
  work.depth *= line;
  work.term_count /= line;
  for (Index i = 1; i < work.term_count; ++i) terms[i] = terms[i * line];
}

}  // namespace

DirectWeights::DirectWeights(const Correlation& correlation)
    : correlation_(correlation),
      first_layer_(correlation.inputs > 0 && suits_first_layer(correlation)),
      row_kernel_(&direct_kernel(correlation, first_layer_, /*has_plain_a=*/true)),
      chunk_(chunk_inputs(correlation)),
      // A pointwise product may interleave its rows, and reads the same panels.
      panels_(direct_kernel(correlation, first_layer_, /*has_plain_a=*/false),
              round_up(correlation.inputs, row_kernel_->b.group) * correlation.taps(),
              correlation.outputs),
      group_bytes_(round_up(panels_.bytes(), cache_line_bytes)) {}

Patch::Format DirectWeights::patch_format() const {
  const Correlation& c = correlation_;
  const DataType type = kernel().a.type;
  // With no gaps between a few channels, lines are copied in whole vectors, and a first layer
  // takes a line of taps as one term.
  const bool is_dense = first_layer_ || (type == DataType::f32 && c.inputs > 0 && c.inputs < 32);
  const AStage stage(kernel(), c.rounding());
  return {stage, is_dense ? stage.padded_depth(c.inputs) : spread_stride(chunk_, type)};
}

void DirectWeights::pack(Worker& worker, const Filter& filter, std::byte* data) const {
  const Index taps = correlation_.taps();
  FilterPieces(correlation_)
      .for_each(worker, filter, [&](Index group, Range inputs, Range outputs, const Image& piece) {
        for (Index input = inputs.begin; input < inputs.end;) {
          const Range chunk = chunk_at(input);
          const Index depth = smaller(chunk.end, inputs.end) - input;
          for (Index tap = 0; tap < taps; ++tap) {
            const Matrix source =
                f32_rows(piece.floats({input - inputs.begin, 0, 0, tap}), piece.stride[0]);
            at(data, group, chunk, outputs.begin)
                .from(tap * tap_depth(chunk) + input - chunk.begin, 0)
                .pack(source, depth, outputs.size());
          }
          input += depth;
        }
      });
}

/// A share of one box, for a block of the outputs of one group, or for all those of several.
class Direct::Tile {
 public:
  Tile(const Direct& plan, const DataPass& pass, const TileGrid::Tile& tile, std::byte* scratch)
      : plan_(plan),
        weights_(plan.weights_),
        c_(plan.correlation_),
        kernel_(plan.weights_.kernel()),
        pass_(pass),
        box_(tile.box),
        share_(tile.share),
        next_box_(plan.streams_images_ && tile.box_number + 1 < plan.grid_.boxes().count() &&
                          tile.channels.end == c_.outputs
                      ? plan.grid_.boxes().at(tile.box_number + 1)
                      : Box{}),
        groups_(even_part(c_.groups, plan.grid_.groups(), tile.group)),
        outputs_(tile.channels),
        scratch_(scratch),
        sink_(pass.output.from(box_.corner, groups_.begin * c_.outputs + outputs_.begin)),
        sums_(sums_for(sink_, box_, channels(), scratch + plan.sums_offset_)) {}

  void run() const {
    c_.for_each_phase(box_, [&](const Windows& windows) { run_phase(windows); });
    sink_.from(share_.corner)
        .finish(*c_.kernels, share_.size, channels(), sums_.from(share_.corner));
  }

 private:
  /// Taps that are multiplied in one go: their weights stay in L2 while all the rows pass.
  struct Block {
    Coordinates taps[most_block_terms];
    Term terms[most_block_terms];
    Index count = 0;
  };

  Index channels() const { return groups_.size() * outputs_.size(); }
  PackedMatrix weights_of(Index group, Range chunk, Index output) const {
    return weights_.at(pass_.weights, group, chunk, output);
  }

  Patch read(const Windows& windows, Range chunk, bool needs_padding) const {
    const Source source = pass_.input.from({}, groups_.begin * c_.inputs + chunk.begin);
    const Coordinates& size = plan_.extents_.input;
    const bool has_lines = !weights_.first_layer_ || source.image.stride[3] == c_.inputs;
    if (source.is_plain() && has_lines && source.image.channel_stride == 1 &&
        plan_.format_.stage.reads_in_place(source.image.rows(size), chunk.size()) &&
        !needs_padding && source.image) {
      return Patch::in_place(source.image, size, windows);
    }
    Patch::Format format = plan_.format_;
    const Index inputs = groups_.size() * chunk.size();
    format.written_channels = format.stage.padded_depth(inputs);
    return Patch::copy(*c_.kernels, source, size, inputs, windows, format,
                       scratch_ + plan_.patch_offset_);
  }

  RowPlace* places() const { return reinterpret_cast<RowPlace*>(scratch_ + plan_.places_offset_); }

  /// All chunks that are read in place share their regions and places, and so do all copies.
  void run_phase(const Windows& windows) const {
    const Regions edges(windows, plan_.extents_.input, kernel_.tile_rows, weights_.first_layer_);
    const bool has_taps = volume(each(windows, &Window::taps)) > 0;
    std::span<const Region> regions;
    bool was_copy = false;
    Index input = 0;
    do {
      const Range chunk = weights_.chunk_at(input);
      const Patch patch = read(windows, chunk, edges.read_padding());
      const bool is_copy = patch.image.data == scratch_ + plan_.patch_offset_;
      if (input == 0 || is_copy != was_copy) {
        regions = edges.write(patch, share_, sums_, places(),
                              reinterpret_cast<Region*>(scratch_ + plan_.regions_offset_));
      }
      if (regions.empty()) return;
      add_chunk(windows, edges, regions, patch, chunk);
      was_copy = is_copy;
      input = chunk.end;
    } while (input < c_.inputs && has_taps);
  }

  void add_chunk(const Windows& windows, const Regions& edges, std::span<const Region> regions,
                 const Patch& patch, Range chunk) const {
    bool accumulates = chunk.begin > 0;
    const Range slices = edges.taps(1);
    const Range lines = edges.taps(2);
    const Range line = weights_.first_layer_ ? Range{0, 1} : edges.taps(3);
    const Index depth =
        weights_.first_layer_ ? weights_.tap_depth(chunk) * windows[3].taps : chunk.size();
    const Index most_terms = smaller(most_block_terms, larger(1, block_depth / larger(depth, 1)));
    const Index tap_bytes = weights_.tap_depth(chunk) / kernel_.b.group *
                            weights_of(groups_.begin, chunk, 0).panels().group_bytes;
    Block block;
    PrefetchRange upcoming =
        windows[2].place + windows[3].place == 0 ? next_input(chunk) : PrefetchRange{};
    const auto flush = [&] {
      const Contraction work{.depth = depth,
                             .a = plan_.format_.stage.placed_rows(patch.image.data),
                             .accumulate = accumulates,
                             .places = places()};
      multiply(work, block, regions, chunk, tap_bytes, std::exchange(upcoming, {}));
      accumulates = true;
      block.count = 0;
    };
    for (Index slice = slices.begin; slice < slices.end; ++slice) {
      for (Index row = lines.begin; row < lines.end; ++row) {
        for (Index column = line.begin; column < line.end; ++column) {
          if (block.count == most_terms) flush();
          const Coordinates tap{0, slice, row, column};
          block.taps[block.count] = tap;
          block.terms[block.count++] = {patch.tap_bytes(tap),
                                        c_.tap_number(windows, tap) * tap_bytes};
        }
      }
    }
    flush();
  }

  void multiply(const Contraction& common, const Block& block, std::span<const Region> regions,
                Range chunk, Index tap_bytes, const PrefetchRange& input) const {
    const Index column_bytes =
        larger(1, block.count * common.depth) * element_bytes(kernel_.b.type);
    const Index step = larger(64, round_down(block_bytes / column_bytes, 64));
    for (Index output = outputs_.begin; output < outputs_.end; output += step) {
      const Index columns = smaller(step, outputs_.end - output);
      // Edges leave taps out, and so have fewer slots for prefetching.
      const Index slots = kernel_.prefetch_slots(regions.back().rows.end, columns, common.depth) *
                          block.count * 3 / 4;
      const Index part = (output - outputs_.begin) / step;
      const Index parts = ceil_div(outputs_.size(), step);
      const bool is_last = chunk.end == c_.inputs && !common.accumulate && !c_.scatters;
      const PrefetchRange written =
          is_last ? pass_.output.output.from(next_box_.corner)
                        .prefetch_range(next_box_.size, c_.groups * c_.outputs)
                  : PrefetchRange{};
      Prefetcher prefetcher =
          make_prefetcher(slots, {next_weights(block, chunk, tap_bytes, {output, output + columns}),
                                  part_of(input, parts, part), part_of(written, parts, part)});
      for (const Region& region : regions) {
        Term terms[most_block_terms];
        Contraction work = common;
        work.term_count = 0;
        for (Index i = 0; i < block.count; ++i) {
          if (region.needs(block.taps[i])) terms[work.term_count++] = block.terms[i];
        }
        if (work.term_count == 0 && work.accumulate) continue;
        join_terms(kernel_, tap_bytes, terms, work);
        work.rows = region.rows.size();
        work.columns = columns;
        work.places += region.rows.begin;
        work.terms = terms;
        work.prefetcher = &prefetcher;
        work.sums = sums_.floats() + (output - outputs_.begin);
        for (Index group = groups_.begin;;) {
          work.b = weights_of(group, chunk, output).panels();
          work.bias = pass_.bias + group * c_.outputs + output;
          kernel_.contract(work);
          if (++group == groups_.end) break;
          work.a.data += c_.inputs * element_bytes(kernel_.a.type);
          work.sums += c_.outputs;
        }
      }
    }
  }

  PrefetchRange next_input(Range chunk) const {
    if (!plan_.streams_images_) return {};
    const bool has_more = chunk.end < c_.inputs;
    if (!has_more && (volume(next_box_.size) == 0 || c_.groups > 1)) return {};
    const Range next = weights_.chunk_at(has_more ? chunk.end : 0);
    return range_read_by(c_, has_more ? box_ : next_box_,
                         pass_.input.image.from({}, groups_.begin * c_.inputs + next.begin),
                         plan_.extents_.input, next.size());
  }

  /// The same taps of the next outputs or, after the last, what follows them for the first.
  PrefetchRange next_weights(const Block& block, Range chunk, Index tap_bytes,
                             Range outputs) const {
    if (block.count == 0 || groups_.size() > 1 || weights_.bytes() <= block_bytes) return {};
    const Index first = smaller(block.terms[0].b, block.terms[block.count - 1].b);
    const Index bytes = block.terms[0].b + block.terms[block.count - 1].b - 2 * first + tap_bytes;
    const bool is_last = outputs.end == outputs_.end;
    const Panels next =
        weights_of(groups_.begin, chunk, is_last ? outputs_.begin : outputs.end).panels();
    return {next.data + first + (is_last ? bytes : 0), ceil_div(outputs.size(), kernel_.b.width),
            bytes, next.panel_bytes};
  }

  const Direct& plan_;
  const DirectWeights& weights_;
  const Correlation& c_;
  const ContractionKernel& kernel_;
  const DataPass& pass_;
  Box box_;
  Box share_;
  Box next_box_;  ///< To prefetch. Empty if the next tile reads this one again.
  Range groups_;
  Range outputs_;
  std::byte* scratch_;
  Sink sink_;
  Image sums_;
};

Direct::Direct(const DirectWeights& weights, const Extents& extents, int workers)
    : Direct(weights, extents, cut_boxes(weights.correlation_, extents, weights.patch_format()),
             workers) {}

Direct::Direct(const DirectWeights& weights, const Extents& extents, const Boxes& boxes,
               int workers)
    : weights_(weights),
      correlation_(weights.correlation_),
      extents_(extents),
      format_(weights.patch_format()),
      bundle_(largest_bundle(correlation_, format_.stage, boxes)),
      grid_(cut_tiles(correlation_, weights.kernel(), boxes, bundle_, workers)) {
  const Correlation& c = correlation_;
  if (bundle_ > 1) format_.pixel_stride = spread_stride(bundle_ * c.inputs, format_.stage.type());
  const Index floats =
      c.groups * (volume(extents.input) * c.inputs + volume(extents.output) * c.outputs);
  streams_images_ = floats > c.kernels->unprefetched_bytes / Index{sizeof(float)};
  const Coordinates& box = grid_.boxes().largest();
  const Windows windows = correlation_.largest_windows(box);
  const Index rows = volume(each(windows, &Window::outputs));
  Layout layout;
  const Index copied = volume(Patch::copy_size(windows));
  patch_offset_ =
      layout.add(larger(copied * format_.pixel_bytes(),
                        bundle_floats(c, copied, c.inputs, patch_floats) * Index{sizeof(float)}));
  sums_offset_ = layout.add_floats(larger(volume(box) * spread_stride(grid_.channels().largest()),
                                          bundle_floats(c, volume(box), c.outputs, sums_floats)));
  places_offset_ = layout.add(rows * Index{sizeof(RowPlace)});
  regions_offset_ = layout.add(rows * Index{sizeof(Region)});
  worker_bytes_ = layout.bytes();
}

double Direct::cycles(const DirectWeights& weights, const Extents& extents, bool packs) {
  const Correlation& c = weights.correlation_;
  double work = direct_work(c, extents) / weights.kernel().speed;
  for (int axis = 1; axis < pixel_axes; ++axis) {
    // The share of taps that do not fall on padding, exact for a kernel of 3 with a padding of 1.
    const auto size = double(larger(1, extents.output[axis]));
    if (c.kernel[axis] > 1) work *= 1 - 2 / (3 * size);
  }
  const auto bytes = double(weights.bytes());
  const double reading =
      reading_cycles(bytes) * double(ceil_div(volume(extents.output), box_pixels));
  return (work > reading ? work : reading) + (packs ? bytes / 4 : 0);
}

bool Direct::is_pointwise(const Correlation& c, const Extents& extents) {
  return c.taps() == 1 && c.groups == 1 && extents.input == extents.output &&
         c.stride == Coordinates{1, 1, 1, 1} && c.padding == Coordinates{};
}

std::optional<Product> Direct::as_product(const DirectWeights& weights, const Extents& extents,
                                          const DataPass& pass, const Filter* plain) {
  const Correlation& c = weights.correlation_;
  const Sink& sink = pass.output;
  const Coordinates& size = extents.output;
  if (!is_pointwise(c, extents) || !pass.input.is_plain()) return std::nullopt;
  if (pass.input.image.even_axes(size) < pixel_axes || !sink.has_even_pixels(size)) {
    return std::nullopt;
  }
  static constexpr float some_bias = 0;  // To plan with.
  Product product{.rows = volume(size),
                  .columns = c.outputs,
                  .depth = c.inputs,
                  .math = c.math,
                  .a = pass.input.image.rows(size),
                  .b = plain != nullptr ? plain->at(0).rows(filter_size(c, c.inputs)) : Matrix{},
                  .packed = plain != nullptr ? PackedMatrix{} : weights.panels_,
                  .bias = f32_rows(&some_bias, 0),
                  .a_quantization = pass.input.quantization};
  sink.end(product, size);
  return product;
}

void Direct::run(Worker& worker, const DataPass& pass) const {
  worker.phase(grid_.count(),
               [&](Index tile) { Tile(*this, pass, grid_.at(tile), worker.own_scratch()).run(); });
}

}  // namespace treadle
