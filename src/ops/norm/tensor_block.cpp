#include "ops/norm/tensor_block.hpp"

#include "ops/copy_block.hpp"
#include "runtime/cpu.hpp"

namespace treadle {

TensorBlock::TensorBlock(std::span<const Argument> tensors, const SharedAxis& row_axis,
                         const SharedAxis& column_axis)
    : rows(row_axis.size), columns(column_axis.size) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].has_elements()) continue;
    matrices[i] = {tensors[i].data, tensors[i].type, row_axis.steps[i],
                   columns > 1 ? column_axis.steps[i] : 1};
  }
}

TensorBlock TensorBlock::part(const AxisSteps& offsets, Range row_range, Range column_range) const {
  TensorBlock block = *this;
  block.rows = row_range.size();
  block.columns = column_range.size();
  for (int i = 0; i < most_sharing_tensors; ++i) {
    Matrix& matrix = block.matrices[i];
    if (!matrix) continue;
    const Index corner =
        row_range.begin * matrix.row_stride + column_range.begin * matrix.column_stride;
    matrix.data += (offsets[i] + corner) * element_bytes(matrix.type);
  }
  return block;
}

bool TensorBlock::needs_buffers(const Staging& staging) const {
  return staging.is_forced ||
         !std::all_of(matrices.begin(), matrices.begin() + staging.tensors,
                      [](const Matrix& matrix) { return matrix.has_f32_rows(); });
}

bool TensorBlock::transposes(const Staging& staging) const {
  return std::any_of(matrices.begin(), matrices.begin() + staging.tensors,
                     [](const Matrix& matrix) { return matrix.column_stride != 1; });
}

Matrix TensorBlock::copy(int tensor, const Matrix& spare) const {
  copy_block(active_kernels(), rows, columns, matrices[tensor], spare);
  return spare;
}

void TensorBlock::write(int tensor, const Matrix& values) const {
  if (!matrices[tensor] || matrices[tensor].data == values.data) return;
  copy_block(active_kernels(), rows, columns, values, matrices[tensor]);
}

}  // namespace treadle
