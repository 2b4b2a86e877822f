#include "ops/norm/channels.hpp"

namespace treadle {
namespace {

/// `sums` is the number of lines times their parts. Returns the coefficients.
Buffers lay_out_channels(Layout& shared, Index lines, Index sums) {
  shared.add(2 * sums * Index{sizeof(double)});
  return {shared, Channels::shifts + 1, 1, lines};
}

}  // namespace

Channels::Channels(const NormSpec& spec, std::span<const Argument> tensors, const Staging& staging,
                   int workers) {
  const Dims& shape = tensors[0].shape;
  const bool is_batch = spec.kind == NormKind::batch;
  count_ = shape[1];
  images_ = is_batch ? 1 : shape[0];
  groups_ = is_batch ? count_ : spec.groups;
  width_ = is_batch ? 1 : count_ / groups_;
  line_count_ = images_ * count_;

  SharedAxes outer;
  SharedAxes summed;
  (is_batch ? summed : outer).add(shared_axis(tensors, 0));
  for (int axis = 2; axis < shape.rank(); ++axis) summed.add(shared_axis(tensors, axis));
  lines_ = Lines(tensors, shared_axis(tensors, 1), outer, summed,
                 {.staging = staging, .takes_long_pieces = true, .group = width_}, workers);
  group_elements_ = width_ * lines_.length();
  needs_ = lines_.needs();
  // Strips across the channels share the pixels' memory, which is best read in order.
  const bool strips_lie_apart = !lines_.runs_across() || lines_.strips() == images_;
  takes_strips_whole_ = lines_.keeps_groups() && strips_lie_apart &&
                        (needs_.workers == 1 || lines_.strips() >= Index{4} * needs_.workers);
  Layout shared;
  coefficients_ = lay_out_channels(shared, line_count_, line_count_ * lines_.parts());
  needs_.shared_bytes = shared.bytes();
}

TeamNeeds Channels::needs_bound(const NormSpec& spec, const Dims& input, int buffers, int workers) {
  const Index lines = (spec.kind == NormKind::batch ? 1 : input[0]) * input[1];
  Layout shared;
  lay_out_channels(shared, lines,
                   larger(lines, Lines::enough_tiles * smaller(lines, Lines::widest_strip)));
  return {workers, shared.bytes(), Lines::scratch_bound(buffers)};
}

ChannelMap Channels::map_of(const Lines::Tile& tile, const Worker& worker) const {
  return {coefficients(worker, centres) + tile.first_line,
          coefficients(worker, factors) + tile.first_line,
          coefficients(worker, offsets) + tile.first_line};
}

Range Channels::groups_of(Index strip) const {
  const Lines::Tile tile = lines_.tile(strip, 0);
  return {quotient(tile.first_line, width_), quotient(tile.first_line + tile.lines, width_)};
}

Lines::Tile Channels::Share::tile(Index number) const {
  const Index part = quotient(number, strips_.size());
  return channels_.lines_.tile(strips_.begin + number - part * strips_.size(), part);
}

Index Channels::Share::mirrored(Index number) const {
  const Index stripes = worker_.team_size();
  const Index stripe = quotient((number + 1) * stripes - 1, tiles());
  const Range range = even_part(tiles(), stripes, stripe);
  return range.begin + range.end - 1 - number;
}

}  // namespace treadle
