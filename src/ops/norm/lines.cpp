#include "ops/norm/lines.hpp"

#include <algorithm>

#include "ops/copy_block.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

/// A piece stays in L1 or near it, since group norm reads it twice.
constexpr Index piece_elements = 8 * kib;
/// Across lines each lane is one chain of additions.
constexpr Index longest_chain = 64;
/// Lines are cut into parts until there are so many tiles, or those hold a piece each.
constexpr Index enough_tiles = 128;

}  // namespace

Lines::Lines(const Argument& input, const Argument& output, const SharedAxis& inner,
             const SharedAxes& outer, SharedAxes summed, int workers)
    : inner_(inner), outer_(outer), along_(summed.take_innermost()), summed_(summed) {
  if (count() == 0) return;
  input_ = {input.data, input.type, inner.steps.input, along_.size > 1 ? along_.steps.input : 1};
  output_ = {output.data, output.type, inner.steps.output, along_.steps.output};
  runs_across_ = inner.steps.input == 1 && along_.steps.input != 1;
  if (runs_across_) input_.column_stride = along_.steps.input;

  piece_length_ = std::clamp<Index>(along_.size, 1, runs_across_ ? longest_chain : 2 * kib);
  pieces_along_ = ceil_div(along_.size, piece_length_);
  block_ = runs_across_ ? widest_block : smaller(widest_block, piece_elements / piece_length_);
  block_ = smaller(block_, inner.size);
  blocks_ = ceil_div(inner.size, block_);
  const Index most_parts =
      smaller(pieces_along_ * summed_.positions(), block_ * length() / (2 * piece_elements));
  parts_ = larger(1, smaller(most_parts, enough_tiles / tiles_per_part()));

  Layout layout;
  staged_ = runs_across_ ? Buffers(layout, 1, piece_length_, block_)
                         : Buffers(layout, 1, block_, piece_length_);
  const int worthwhile = workers_for(0.5 * static_cast<double>(count() * length()), workers);
  needs_ = {.workers = static_cast<int>(smaller(worthwhile, tiles())),
            .worker_bytes = layout.bytes()};
}

Lines::Tile Lines::tile(Index number) const {
  const Index first = number % blocks_ * block_;
  const Index position = number % tiles_per_part() / blocks_;
  const AxisSteps offsets = outer_.offsets(position);
  return {.part = number / tiles_per_part(),
          .first_line = position * inner_.size + first,
          .lines = smaller(block_, inner_.size - first),
          .offsets = {offsets.input + first * inner_.steps.input,
                      offsets.output + first * inner_.steps.output}};
}

Range Lines::pieces(const Tile& tile) const {
  return even_part(pieces_along_ * summed_.positions(), parts_, tile.part);
}

Lines::Piece Lines::piece(const Tile& tile, Index number) const {
  const Index first = number % pieces_along_ * piece_length_;
  const AxisSteps offsets = summed_.offsets(number / pieces_along_);
  return {.length = smaller(piece_length_, along_.size - first),
          .input = shifted(input_, tile.offsets.input + offsets.input).from(0, first),
          .output = shifted(output_, tile.offsets.output + offsets.output).from(0, first)};
}

Matrix Lines::starts(const Tile& tile) const {
  return shifted(output_, tile.offsets.output).transposed();
}

Matrix Lines::place_for(const Matrix& matrix, std::byte* scratch) const {
  const bool is_contiguous = runs_across_ ? matrix.row_stride == 1 && matrix.column_stride != 1
                                          : matrix.column_stride == 1;
  if (is_contiguous && matrix.type == DataType::f32) return matrix;
  return runs_across_ ? staged_.in(scratch).transposed() : staged_.in(scratch);
}

void Lines::copy(Index lines, Index length, const Matrix& source, const Matrix& target) const {
  if (source.data == target.data) return;
  if (runs_across_) {
    copy_block(active_kernels(), length, lines, source.transposed(), target.transposed());
  } else {
    copy_block(active_kernels(), lines, length, source, target);
  }
}

LineBlock Lines::read(const Tile& tile, const Piece& piece, std::byte* scratch) const {
  const Matrix values = place_for(piece.input, scratch);
  copy(tile.lines, piece.length, piece.input, values);
  return {tile.lines, piece.length, values};
}

}  // namespace treadle
