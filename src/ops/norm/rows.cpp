#include "ops/norm/rows.hpp"

namespace treadle {
namespace {

/// A staged block stays in L1.
constexpr Index staged_row_elements = 4 * kib;
/// A transposing copy takes whole cache lines of rows, if so many fit in L2.
constexpr Index transposed_rows = 16;
constexpr Index longest_transposed_row = 8 * kib;
/// To transpose such rows costs less than to join the lanes of each.
constexpr Index longest_short_row = 24;

}  // namespace

RowBlocks::RowBlocks(std::span<const Argument> tensors, int axis, const Staging& staging,
                     double cycles_per_element, int workers) {
  if (std::ranges::none_of(tensors, &Argument::has_elements)) return;
  for (int other = 0; other < tensors[0].shape.rank(); ++other) {
    if (other != axis) outer_.add(shared_axis(tensors, other));
  }
  const SharedAxis inner = outer_.take_innermost();
  const SharedAxis along = shared_axis(tensors, axis);
  rows_ = inner.size;
  length_ = along.size;
  const bool are_adjacent = inner.steps[0] == 1 && rows_ >= transposed_rows &&
                            length_ <= most_rows_across && std::ranges::count(along.steps, 1) == 0;
  runs_across_ = staging.takes_rows_across && (are_adjacent || length_ <= longest_short_row);
  whole_ = runs_across_ ? TensorBlock(tensors, along, inner) : TensorBlock(tensors, inner, along);
  if (rows() == 0) return;
  const Index width = larger(length(), 1);
  const Index elements = rows() * width;
  needs_.workers = workers_for(static_cast<double>(elements) * cycles_per_element, workers);

  if (runs_across_ || (whole_.transposes(staging) && width <= longest_transposed_row)) {
    row_unit_ = transposed_rows;
  }
  const bool is_staged = runs_across_ || whole_.needs_buffers(staging);
  const Index block_elements = is_staged ? staged_row_elements : 2 * staged_row_elements;
  const Index height = smaller(most_rows, round_up(ceil_div(block_elements, width), row_unit_));
  blocks_ = ceil_div(rows_, height);
  // Tiles are long, so that workers follow few streams.
  tiles_ = smaller(blocks(), larger(Index{4} * needs_.workers, elements / (64 * kib)));
  if (is_staged) {
    Layout layout;
    staged_ = runs_across_ ? Buffers(layout, staging.buffers, length_, smaller(height, rows_))
                           : Buffers(layout, staging.buffers, smaller(height, rows_), length_);
    needs_.worker_bytes = layout.bytes();
  }
}

Index RowBlocks::scratch_bound(Index length, int buffers) {
  const Index rounding = larger(length, transposed_rows * smaller(length, longest_transposed_row));
  const Index floats = staged_row_elements + rounding + most_rows * largest_row_padding;
  return buffers * round_up(floats * Index{sizeof(float)}, cache_line_bytes);
}

TensorBlock RowBlocks::block(Index number) const {
  const Index position = quotient(number, blocks_);
  AxisSteps offsets{};
  outer_.advance(offsets, position);
  const Range range = even_part(rows_, blocks_, number - position * blocks_, row_unit_);
  return runs_across_ ? whole_.part(offsets, {0, length_}, range)
                      : whole_.part(offsets, range, {0, length_});
}

}  // namespace treadle
