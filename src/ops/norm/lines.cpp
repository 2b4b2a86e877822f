#include "ops/norm/lines.hpp"

#include <algorithm>

namespace treadle {
namespace {

/// A staged piece stays in L1. The others are longer, which spreads the work in f64 more thinly.
constexpr Index staged_piece_elements = 4 * kib;
constexpr Index plain_piece_elements = 16 * kib;
constexpr Index least_tile_elements = 16 * kib;
/// Each part leaves sums of its own for every line, which must be few beside its elements.
constexpr Index shortest_part = 192;
/// The lengths of pieces that vectors run across.
constexpr Index short_across = 64;
constexpr Index long_across = 512;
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
  cut(options, is_staged);

  const Index shortest = larger(shortest_part, least_tile_elements / block_);
  const Index most_parts = smaller(pieces_along_ * summed_.positions(), length() / shortest);
  parts_ = larger(1, smaller(most_parts, enough_tiles / strips()));

  // Each lane has a sum of its own, so narrower strips for more workers change no bit.
  const int worthwhile = workers_for(0.5 * static_cast<double>(count() * length()), workers);
  if (runs_across_ && worthwhile > 1 && tiles() < Index{2} * worthwhile) {
    const Index wanted = ceil_div(Index{2} * worthwhile, parts_ * outer_.positions());
    set_strips(smaller(block_, round_up(ceil_div(inner.size, wanted), 4 * line_floats)), options);
  }

  Layout layout;
  if (is_staged) {
    staged_ = runs_across_ ? Buffers(layout, options.staging.buffers, piece_length_, block_)
                           : Buffers(layout, options.staging.buffers, block_, piece_length_);
  }
  needs_ = {.workers = static_cast<int>(smaller(worthwhile, tiles())),
            .worker_bytes = layout.bytes()};
}

void Lines::cut(const Options& options, bool is_staged) {
  const Index piece_elements = is_staged ? staged_piece_elements : plain_piece_elements;
  // Wide strips read the memory in order, but leave fewer tiles and a staged piece too few rows.
  const bool is_wide = runs_across_ && !is_staged && options.takes_long_pieces;
  const Index widest = is_wide ? widest_strip : staged_piece_elements / line_floats;
  Index width = round_up(ceil_div(inner_.size, ceil_div(inner_.size, widest)), line_floats);
  if (!runs_across_) {
    width = smaller(piece_elements / std::clamp<Index>(along_.size, 1, piece_elements),
                    ceil_div(least_tile_elements, larger(length(), 1)));
    if (whole_.transposes(options.staging)) width = round_up(width, line_floats);
    width = smaller(width, widest);
    if (options.group <= widest) width = larger(options.group, round_down(width, options.group));
  }
  set_strips(width, options);

  Index longest = is_staged || runs_across_ ? piece_elements / block_ : piece_elements;
  if (is_wide) longest = larger(longest, short_across);
  if (runs_across_)
    longest = smaller(longest, options.takes_long_pieces ? long_across : short_across);
  piece_length_ =
      along_.size <= longest ? larger(along_.size, 1) : round_down(longest, line_floats);
  pieces_along_ = ceil_div(along_.size, piece_length_);
}

void Lines::set_strips(Index width, const Options& options) {
  block_ = smaller(width, inner_.size);
  blocks_ = ceil_div(inner_.size, block_);
  keeps_groups_ = block_ % options.group == 0;
}

Index Lines::scratch_bound(int buffers) {
  const Index floats = staged_piece_elements + long_across * largest_row_padding;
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
