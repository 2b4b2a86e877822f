#include "ops/norm/lines.hpp"

#include <algorithm>

namespace treadle {
namespace {

/// A staged piece stays in L1. The others are longer, which spreads the work in f64 more thinly.
constexpr Index staged_piece_elements = 4 * kib;
constexpr Index plain_piece_elements = 16 * kib;
constexpr Index least_tile_elements = 16 * kib;
/// Each part leaves sums of its own for every line, which must be few beside its elements.
constexpr Index shortest_part = 256;
/// Of f32. Rows are cut at its multiples.
constexpr Index line_floats = cache_line_bytes / sizeof(float);

}  // namespace

Lines::Lines(std::span<const Argument> tensors, const SharedAxis& inner, const SharedAxes& outer,
             SharedAxes summed, const Options& options, int workers)
    : inner_(inner), outer_(outer), along_(summed.take_innermost()), summed_(summed) {
  if (count() == 0) return;
  runs_across_ = inner.steps[0] == 1 && along_.steps[0] != 1;
  whole_ = runs_across_ ? TensorBlock(tensors, along_, inner) : TensorBlock(tensors, inner, along_);
  const bool is_staged = whole_.needs_buffers(options.staging);
  cut(options, is_staged ? staged_piece_elements : plain_piece_elements);

  const Index shortest = larger(shortest_part, least_tile_elements / block_);
  const Index most_parts = smaller(pieces_along_ * summed_.positions(), length() / shortest);
  parts_ = larger(1, smaller(most_parts, enough_tiles / strips()));

  Layout layout;
  if (is_staged) {
    staged_ = runs_across_ ? Buffers(layout, options.staging.buffers, piece_length_, block_)
                           : Buffers(layout, options.staging.buffers, block_, piece_length_);
  }
  const int worthwhile = workers_for(0.5 * static_cast<double>(count() * length()), workers);
  needs_ = {.workers = static_cast<int>(smaller(worthwhile, tiles())),
            .worker_bytes = layout.bytes()};
}

void Lines::cut(const Options& options, Index piece_elements) {
  if (runs_across_) {
    block_ = round_up(ceil_div(inner_.size, ceil_div(inner_.size, widest_strip)), line_floats);
  } else {
    const Index wanted = smaller(piece_elements / std::clamp<Index>(along_.size, 1, piece_elements),
                                 ceil_div(least_tile_elements, larger(length(), 1)));
    block_ = whole_.transposes(options.staging) ? round_up(wanted, line_floats) : wanted;
    block_ = smaller(block_, widest_strip);
    if (options.group <= widest_strip)
      block_ = larger(options.group, round_down(block_, options.group));
  }
  block_ = smaller(block_, inner_.size);
  blocks_ = ceil_div(inner_.size, block_);
  keeps_groups_ = block_ % options.group == 0;

  const Index longest = smaller(runs_across_ ? options.longest_piece_across : piece_elements,
                                piece_elements / block_);
  piece_length_ =
      along_.size <= longest ? larger(along_.size, 1) : round_down(longest, line_floats);
  pieces_along_ = ceil_div(along_.size, piece_length_);
}

Index Lines::scratch_bound(int buffers) {
  const Index floats = staged_piece_elements + longest_across * largest_row_padding;
  return buffers * floats * Index{sizeof(float)};
}

Lines::Tile Lines::tile(Index strip, Index part) const {
  const Index position = quotient(strip, blocks_);
  const Index first = (strip - position * blocks_) * block_;
  Tile tile{part, position * inner_.size + first, smaller(block_, inner_.size - first), {}};
  for (int i = 0; i < most_sharing_tensors; ++i) tile.offsets[i] = first * inner_.steps[i];
  outer_.advance(tile.offsets, position);
  return tile;
}

Range Lines::pieces(Index part) const {
  return even_part(pieces_along_ * summed_.positions(), parts_, part);
}

Index Lines::length_of(Index part) const {
  const Range range = pieces(part);
  if (range.size() == 0) return 0;
  const auto before = [&](Index piece) {
    return piece / pieces_along_ * along_.size + piece % pieces_along_ * piece_length_;
  };
  return before(range.end) - before(range.begin);
}

TensorBlock Lines::piece(const Tile& tile, Index number) const {
  const Index position = quotient(number, pieces_along_);
  const Index first = (number - position * pieces_along_) * piece_length_;
  const Range along{first, smaller(first + piece_length_, along_.size)};
  AxisSteps offsets = tile.offsets;
  summed_.advance(offsets, position);
  return runs_across_ ? whole_.part(offsets, along, {0, tile.lines})
                      : whole_.part(offsets, {0, tile.lines}, along);
}

Matrix Lines::starts(const Tile& tile, int tensor) const {
  const Matrix matrix = whole_.part(tile.offsets, {0, 0}, {0, 0})[tensor];
  return runs_across_ ? matrix : matrix.transposed();
}

}  // namespace treadle
