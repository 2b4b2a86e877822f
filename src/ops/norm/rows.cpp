#include "ops/norm/rows.hpp"

namespace treadle {
namespace {

/// A staged block stays in L1.
constexpr Index staged_row_elements = 4 * kib;
/// A transposing copy takes whole cache lines of rows, if so many fit in L2.
constexpr Index transposed_rows = 16;
constexpr Index longest_transposed_row = 8 * kib;

}  // namespace

RowBlocks::RowBlocks(std::span<const Argument> tensors, int axis, const Staging& staging,
                     double cycles_per_element, int workers) {
  if (std::ranges::none_of(tensors, &Argument::has_elements)) return;
  for (int other = 0; other < tensors[0].shape.rank(); ++other) {
    if (other != axis) outer_.add(shared_axis(tensors, other));
  }
  whole_ = TensorBlock(tensors, outer_.take_innermost(), shared_axis(tensors, axis));
  if (rows() == 0) return;
  const Index width = larger(length(), 1);
  const Index elements = rows() * width;
  needs_.workers = workers_for(static_cast<double>(elements) * cycles_per_element, workers);

  if (whole_.transposes(staging) && width <= longest_transposed_row) row_unit_ = transposed_rows;
  const bool is_staged = whole_.needs_buffers(staging);
  const Index block_elements = is_staged ? staged_row_elements : 2 * staged_row_elements;
  const Index height = smaller(most_rows, round_up(ceil_div(block_elements, width), row_unit_));
  blocks_ = ceil_div(whole_.rows, height);
  // Tiles are long, so that workers follow few streams.
  tiles_ = smaller(blocks(), larger(Index{4} * needs_.workers, elements / (64 * kib)));
  if (is_staged) {
    Layout layout;
    staged_ = Buffers(layout, staging.buffers, smaller(height, whole_.rows), length());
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
  const Range range = even_part(whole_.rows, blocks_, number - position * blocks_, row_unit_);
  return whole_.part(offsets, range, {0, length()});
}

}  // namespace treadle
