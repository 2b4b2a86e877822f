#include "ops/conv/depthwise.hpp"

#include <algorithm>
#include <cstring>

#include "base/memory.hpp"
#include "ops/bounds.hpp"

namespace treadle {
namespace {

/// Channels come in blocks of whole vectors on every ISA.
constexpr Index channel_unit = 16;

/// In place, a box takes long runs of memory. A copy takes few channels, so that more pixels share
/// its margin.
Index block_channels(const Correlation& c, bool in_place) {
  if (in_place) return c.taps() * c.inputs <= 9 ? 1024 : 256;
  return c.inputs > 1 ? channel_unit : 2 * channel_unit;
}

Boxes cut_boxes(const Correlation& c, const Extents& extents, Index channels, bool in_place) {
  constexpr Index box_floats = 64 * kib;
  constexpr Index patch_floats = 64 * kib;
  // A long line would be a long chain in the gradient.
  const Index most = extents.output[2] > 1 ? 2048 : 448;
  // A line is cut into whole tiles of the kernel, which take seven pixels.
  return boxes_for_patches(c, extents.output, larger(56, smaller(most, box_floats / channels)), 112,
                           (in_place ? 8 : 1) * patch_floats /
                               (channels * (DepthwiseWeights::stays_in_vector(c) ? 1 : c.inputs)));
}

constexpr Index longest_chain = 384;
/// How far a line's last vector may read past a copy without gaps.
constexpr Index gapless_overrun = channel_unit;

/// Whether the kernel can end on a vector that is partial, or overlaps the one before. That
/// computes some lanes twice, which must then not add to themselves in a second chain.
bool has_odd_end(const Correlation& c) {
  const Index channels = c.groups * c.outputs;
  if (!DepthwiseWeights::stays_in_vector(c) || channels % c.kernels->lanes == 0) return false;
  // A partial vector is slow to load, so past 5 x 5 taps a copy repays itself.
  if (channels < c.kernels->lanes) return c.inputs == 1 && c.taps() <= 25;
  return c.taps() * c.inputs <= longest_chain;
}

/// Whether every line has a form that the kernel can read in a narrow type.
bool slides_over_narrow(const Correlation& c) {
  return c.inputs == 1 && c.outputs == 1 && c.groups >= channel_unit && c.kernel[3] == 3 &&
         c.kernel[1] * c.kernel[2] <= 3 && c.dilation[3] == 1 && c.stride[3] <= 2;
}

/// Cuts a line of very many taps into several chains of additions, which lose less than one.
void run_in_chains(void (*kernel)(const DepthwiseLine&), const DepthwiseLine& whole) {
  if (whole.term_count * whole.taps * whole.group <= longest_chain) return kernel(whole);
  const Index taps = smaller(whole.taps, longest_chain / whole.group);
  const Index terms = longest_chain / (taps * whole.group);
  DepthwiseLine part = whole;
  for (Index term = 0; term < whole.term_count; term += terms) {
    part.terms = whole.terms + term;
    part.term_count = smaller(terms, whole.term_count - term);
    for (Index tap = 0; tap < whole.taps; tap += taps) {
      part.taps = smaller(taps, whole.taps - tap);
      part.first = whole.first + tap * whole.dilation;
      part.weights = whole.weights + tap * whole.tap_bytes;
      const bool is_last = term + terms >= whole.term_count && tap + taps >= whole.taps;
      part.bounds = is_last ? whole.bounds : Bounds{};
      kernel(part);
      part.bias = nullptr;
    }
  }
}

/// Fills a vector with copies of its first values.
void repeat_channels(float* vector, Index channels) {
  for (Index lane = channels; lane < channel_unit; ++lane) vector[lane] = vector[lane - channels];
}

}  // namespace

Index DepthwiseWeights::vector_pixels(const Correlation& c) {
  // Each input is then copied, and loaded again for each tap. Fewer do not repay that.
  constexpr Index fewest_pixels = 3;
  constexpr Index fewest_pixel_taps = 48;
  const Index pixels = c.kernels->lanes / c.groups;
  const bool suits = c.inputs == 1 && c.outputs == 1 && c.stride[3] == 1 &&
                     c.taps() <= longest_chain &&
                     (!c.scatters || c.stride == Coordinates{1, 1, 1, 1});
  return suits && pixels >= fewest_pixels && pixels * c.taps() >= fewest_pixel_taps ? pixels : 1;
}

void DepthwiseWeights::pack(Worker& worker, const Filter& filter, std::byte* data) const {
  const Correlation& c = correlation_;
  worker.phase(1, [&](Index) {
    std::memset(data, 0, bytes());
    for (Index output = 0; output < c.outputs; ++output) {
      Image target = image(data).from({}, output);
      target.channel_stride = c.outputs;
      Source{filter.across_groups(output)}.copy(*c.kernels, filter_size(c, c.inputs), c.groups,
                                                target, c.rounding());
    }
    for (Index tap = 0; vector_pixels(c) > 1 && tap < c.taps(); ++tap) {
      repeat_channels(image(data).floats({0, 0, 0, tap}), channels());
    }
  });
}

Depthwise::Depthwise(const DepthwiseWeights& weights, const Extents& extents, bool in_place)
    : weights_(weights),
      correlation_(weights.correlation()),
      extents_(extents),
      in_place_(in_place),
      tail_(in_place && has_odd_end(correlation_) && weights.channels() > channel_unit
                ? weights.channels() % channel_unit
                : 0),
      channels_(weights.channels() - tail_, channel_unit, block_channels(correlation_, in_place)),
      boxes_(cut_boxes(correlation_, extents, larger(1, channels_.largest()), in_place)) {
  const Correlation& c = correlation_;
  const Index copied = in_place ? 0 : volume(Patch::copy_size(c.largest_windows(boxes_.largest())));
  Layout layout;
  patch_offset_ = layout.add_floats(copied * source_stride() + gapless_overrun);
  spread_offset_ =
      layout.add_floats(spreads() ? copied * c.inputs * spread_step() + channel_unit : 0);
  pixels_offset_ = layout.add_floats(volume(boxes_.largest()) * pixel_stride());
  box_sums_offset_ = layout.add_floats(c.inputs * c.taps() * channels_.largest());
  terms_offset_ = layout.add(c.inputs * c.kernel[1] * c.kernel[2] * Index{sizeof(Term)});
  worker_bytes_ = layout.bytes();
}

bool Depthwise::can_add_gradient_in_place(const Correlation& c, const Source& input) {
  return DepthwiseWeights::stays_in_vector(c) && c.groups * c.outputs % c.kernels->lanes == 0 &&
         input.has_f32_pixels(c.rounding());
}

bool Depthwise::can_run_in_place(const Correlation& c, const Source& input) {
  if (DepthwiseWeights::vector_pixels(c) > 1) return false;
  if (input.image.type != DataType::f32) {
    return slides_over_narrow(c) && !needs_rounding(input.image.type, c.rounding()) &&
           input.is_plain() && input.image.channel_stride == 1;
  }
  return can_add_gradient_in_place(c, input) ||
         (has_odd_end(c) && input.has_f32_pixels(c.rounding()));
}

bool Depthwise::spreads() const { return !DepthwiseWeights::stays_in_vector(correlation_); }

Index Depthwise::pixel_stride() const {
  return channels_.largest() + round_up(tail_, channel_unit);
}

Index Depthwise::source_stride() const {
  if (!spreads()) return channels_.largest();
  // A block may start and end inside a group.
  return round_up((ceil_div(channels_.largest(), correlation_.outputs) + 1) * correlation_.inputs,
                  channel_unit);
}

Patch Depthwise::read(const Source& input, const Windows& windows, Range channels,
                      std::byte* scratch) const {
  const Correlation& c = correlation_;
  if (in_place_)
    return Patch::in_place(input.image.from({}, channels.begin), extents_.input, windows);
  const Range groups{channels.begin / c.outputs, ceil_div(channels.end, c.outputs)};
  const Index read_channels = groups.size() * c.inputs;
  // Lanes past the last channel are computed too, and must not slow down on denormals.
  const Index written = spreads() ? 0 : round_up(read_channels, c.kernels->lanes);
  Patch patch = Patch::copy(*c.kernels, input.from({}, groups.begin * c.inputs), extents_.input,
                            read_channels, windows, {c.f32_stage(), source_stride(), written},
                            scratch + patch_offset_);
  if (!spreads()) return patch;
  const Image spread = Image::dense(scratch + spread_offset_, patch.size, c.inputs * spread_step());
  c.kernels->spread({.rows = volume(patch.size),
                     .channels = channels.size(),
                     .inputs = c.inputs,
                     .outputs = c.outputs,
                     .skipped = channels.begin % c.outputs,
                     .source = f32_rows(patch.image.data, patch.image.stride[3]),
                     .target = f32_rows(spread.data, spread.stride[3]),
                     .target_step = spread_step()});
  patch.image = spread;
  return patch;
}

void Depthwise::run_lines(void (*kernel)(const DepthwiseLine&), const Patch& patch,
                          const Windows& windows, Range channels, const Image& pixels,
                          const Image& filter, const Extra& extra, std::byte* scratch) const {
  const Correlation& c = correlation_;
  auto* terms = reinterpret_cast<Term*>(scratch + terms_offset_);
  // Fetching costs a tenth where the hardware keeps up, and halves the time from memory.
  constexpr Index cached_floats = 2048 * kib;
  const Index floats = (volume(extents_.input) + volume(extents_.output)) * weights_.channels();
  const bool fetches_ahead = extra.may_stream && in_place_ && floats > cached_floats;
  DepthwiseLine line{
      .count = ceil_div(windows[3].outputs, extra.vector_pixels),
      .channels = in_place_ ? channels.size() : round_up(channels.size(), c.kernels->lanes),
      .input = patch.image.data,
      .position_bytes = patch.position_bytes(),
      .positions = patch.size[3],
      .first = patch.first[3],
      .stride = patch.stride[3] * extra.vector_pixels,
      .dilation = patch.dilation[3],
      .weights = filter.data,
      .tap_bytes = windows[3].tap_step * filter.stride[3] * 4,
      .taps = windows[3].taps,
      .terms = terms,
      .term_count = 0,
      .pixels = nullptr,
      .pixel_type = pixels.type,
      .pixel_bytes = extra.vector_pixels * windows[3].place_step * pixels.stride[3] *
                     element_bytes(pixels.type),
      .bias = extra.bias,
      .group = spreads() ? 1 : c.inputs,
      .input_bytes = filter.stride[0] * 4,
      .next_input_bytes =
          fetches_ahead ? patch.stride[2] * patch.image.stride[2] * element_bytes(patch.image.type)
                        : 0,
      .next_pixel_bytes = windows[2].place_step * pixels.stride[2] * element_bytes(pixels.type),
      .bounds = extra.bounds};
  for_each_line(windows, [&](const Coordinates& output, const Coordinates& place) {
    const Index corner = patch.output_bytes(output) - patch.first[3] * patch.position_bytes();
    line.term_count = 0;
    for (Index copy = 0; copy < (spreads() ? c.inputs : 1); ++copy) {
      for_taps_inside(windows, output, extents_.input, [&](const Coordinates& tap) {
        terms[line.term_count++] = {
            corner + patch.tap_bytes(tap) + copy * spread_step() * 4,
            (copy * filter.stride[0] + c.tap_number(windows, tap) * filter.stride[3]) * 4};
      });
    }
    line.pixels = pixels.from(place).data;
    run_in_chains(kernel, line);
  });
}

void Depthwise::run(Worker& worker, const DataPass& pass) const {
  const TileGrid tiles = grid(worker.team_size());
  worker.phase(tiles.count(), [&](Index number) {
    TileGrid::Tile tile = tiles.at(number);
    if (tile.channels.end + tail_ == weights_.channels()) tile.channels.end += tail_;
    if (volume(tile.share.size) > 0)
      run_box(pass, tile.pixels(), tile.channels, true, worker.own_scratch());
  });
}

TileGrid Depthwise::grid(int workers) const {
  // A copy's layout, and with it the order of the sums, may follow the box: so that is not cut.
  const Index least_pixels = in_place_ ? 14 : max_elements;
  return {boxes_, 1, channels_, workers, least_pixels, channel_unit, /*has_light_weights=*/true};
}

void Depthwise::run_box(const DataPass& pass, const Box& box, Range channels, bool may_stream,
                        std::byte* scratch) const {
  if (DepthwiseWeights::vector_pixels(correlation_) > 1) return run_gapless(pass, box, scratch);
  const KernelTable& kernels = *correlation_.kernels;
  Sink sink = pass.output.from(box.corner, channels.begin);
  const Bounds bounds = sink.residual || sink.preactivation ? Bounds{} : bounds_of(sink.activation);
  if (bounds.apply) sink.activation = {};
  const DataType type = in_place_ ? pass.input.image.type : DataType::f32;
  const bool rounds_in_kernel =
      type != DataType::f32 && sink.output.type == type && sink.output.channel_stride == 1 &&
      !sink.residual && !sink.preactivation && sink.activation.kind == Activation::Kind::none;
  const bool fits = in_place_ || channels.size() % kernels.lanes == 0;
  const Image sums = rounds_in_kernel || (sink.can_hold_sums() && fits)
                         ? sink.output
                         : Image::dense(scratch + pixels_offset_, box.size, pixel_stride());
  correlation_.for_each_phase(box, [&](const Windows& windows) {
    run_lines(kernels.of(type).depthwise, read(pass.input, windows, channels, scratch), windows,
              channels, sums, weights_.image(pass.weights).from({}, channels.begin),
              {may_stream, pass.bias + channels.begin, bounds}, scratch);
  });
  sink.finish(kernels, box.size, channels.size(), sums);
}

void Depthwise::run_gapless(const DataPass& pass, const Box& box, std::byte* scratch) const {
  const Correlation& c = correlation_;
  const Index channels = weights_.channels();
  float bias[channel_unit];
  std::copy_n(pass.bias, channels, bias);
  repeat_channels(bias, channels);
  const Windows windows = c.windows(box);
  const Patch patch = Patch::copy(*c.kernels, pass.input, extents_.input, channels, windows,
                                  {c.f32_stage(), channels}, scratch + patch_offset_);
  std::fill_n(patch.image.floats() + volume(patch.size) * channels, gapless_overrun, 0.0F);
  // A line's last vector runs on into the next line, which is written later.
  const Image sums = Image::dense(scratch + pixels_offset_, box.size, channels);
  run_lines(c.kernels->of(DataType::f32).depthwise, patch, windows, {0, channels}, sums,
            weights_.image(pass.weights),
            {.bias = bias, .vector_pixels = DepthwiseWeights::vector_pixels(c)}, scratch);
  pass.output.from(box.corner).finish(*c.kernels, box.size, channels, sums);
}

void Depthwise::add_gradient(const Source& input, const Source& output, const Box& box,
                             Range channels, const Image& sums, std::byte* scratch) const {
  const Correlation& c = correlation_;
  const Source factor = output.from(box.corner, channels.begin);
  Image pixels = factor.image;
  if (!factor.has_f32_pixels(c.rounding()) || channels.size() % c.kernels->lanes != 0) {
    pixels = Image::dense(scratch + pixels_offset_, box.size, channels_.largest());
    if (channels.size() % c.kernels->lanes != 0) {
      std::memset(pixels.data, 0, volume(box.size) * channels_.largest() * 4);
    }
    factor.copy(*c.kernels, box.size, channels.size(), pixels, c.rounding());
  }
  const Windows windows = c.windows(box);
  // Each box is added up on its own, so that no chain of additions runs through the whole batch.
  const Coordinates taps = filter_size(c, c.inputs);
  const Image box_sums = Image::dense(scratch + box_sums_offset_, taps, channels_.largest());
  std::memset(box_sums.data, 0, volume(taps) * channels_.largest() * 4);
  run_lines(c.kernels->depthwise_gradient, read(input, windows, channels, scratch), windows,
            channels, pixels, box_sums, {}, scratch);
  Sink{sums, sums}.finish(*c.kernels, taps, channels.size(), box_sums);
}

}  // namespace treadle
