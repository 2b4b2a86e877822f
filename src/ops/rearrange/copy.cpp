#include "ops/rearrange/copy.hpp"

#include <cstring>

#include "ops/copy_block.hpp"
#include "ops/scalar/elements.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

void copy_part(const Loops& loops, Index part, Index parts) {
  loops.for_each_matrix(part, parts, [](Index rows, Index columns, const Matrix* matrices) {
    copy_matrix(rows, columns, matrices[0], matrices[1]);
  });
}

}  // namespace

CopyCall::CopyCall(const ConstTensorView& input, const TensorView& output, int workers) {
  check_copy({"input", input}, {"output", output}, input.shape);
  if (!is_in_place(input, output)) loops_ = Loops({&input, 1}, output);
  tiling_ = copy_tiling(loops_.elements(), workers);
}

void CopyCall::run(Worker& worker) const {
  worker.phase(loops_.elements() == 0 ? 0 : tiling_.tiles,
               [&](Index tile) { copy_part(loops_, tile, tiling_.tiles); });
}

void check_copy(const Argument& input, const Argument& output, const Dims& output_shape) {
  if (is_float(input.type) || input.type > last_type) {
    check_tensor(input);
    check_tensor(output, output_shape);
  } else {
    check_tensor(input, input.shape, input.type);
    check_tensor(output, output_shape, input.type);
  }
}

bool is_in_place(const ConstTensorView& input, const TensorView& output) {
  if (input.data != output.data || input.type != output.type) return false;
  for (int axis = 0; axis < input.shape.rank(); ++axis) {
    if (input.shape[axis] > 1 && input.strides[axis] != output.strides[axis]) return false;
  }
  return true;
}

Tiling copy_tiling(Index elements, int workers) {
  return {2 * Tiling::cycles_per_access * static_cast<double>(elements), workers};
}

void copy_matrix(Index rows, Index columns, const Matrix& source, const Matrix& target) {
  // A kernel's loop is quicker to start again for each of many short rows.
  constexpr Index long_row = 128;
  const bool moves_bytes = source.type == target.type && source.column_stride == 1 &&
                           target.column_stride == 1 && (rows == 1 || columns >= long_row);
  if (!moves_bytes || columns == 0) {
    return is_float(source.type) ? copy_block(active_kernels(), rows, columns, source, target)
                                 : copy_elements(rows, columns, source, target);
  }
  for (Index row = 0; row < rows; ++row) {
    std::memmove(target.at(row, 0), source.at(row, 0), columns * source.column_bytes());
  }
}

void copy_piece(const ConstTensorView& input, const TensorView& output, Index piece, Index tile,
                Index tiles) {
  // A smaller share would take less time to copy than to plan.
  constexpr Index least_share = 1024;
  Index elements = 1;
  for (const Index size : output.shape) elements *= size;
  if (elements >= tiles * least_share) {
    copy_part(Loops({&input, 1}, output), tile, tiles);
  } else if (piece % tiles == tile) {
    copy_part(Loops({&input, 1}, output), 0, 1);
  }
}

}  // namespace treadle
