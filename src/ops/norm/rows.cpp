#include "ops/norm/rows.hpp"

#include "base/tensor_matrix.hpp"

namespace treadle {

RowBlocks::RowBlocks(const Argument& input, const Argument& output, double cycles_per_element,
                     int workers) {
  check_tensor(input, 1);
  check_tensor(output, input.shape);
  const int last = input.shape.rank() - 1;
  length_ = input.shape[last];
  const Index elements = row_count(input.shape) * length_;
  if (elements == 0) return;

  for (int axis = 0; axis < last; ++axis) outer_.add(shared_axis(input, output, axis));
  const SharedAxis rows = outer_.take_innermost();
  rows_ = rows.size;
  input_ = {input.data, input.type, rows.steps.input, stride_or(input, last, 1)};
  output_ = {output.data, output.type, rows.steps.output, stride_or(output, last, 1)};
  needs_.workers = workers_for(static_cast<double>(elements) * cycles_per_element, workers);

  // A transposing copy takes whole cache lines of rows, if so many fit in L2.
  const bool transposes = input_.column_stride != 1 || output_.column_stride != 1;
  if (transposes && length_ <= 8 * kib) row_unit_ = 16;
  // A staged block stays in L1. The others are long, so that workers follow few streams.
  const bool is_staged = !input_.has_f32_rows() || !output_.has_f32_rows();
  const Index share = elements / (Index{4} * needs_.workers);
  const Index block_elements = is_staged ? 4 * kib : smaller(larger(share, 2 * kib), 64 * kib);
  const Index block = round_up(ceil_div(block_elements, larger(length_, 16)), row_unit_);
  blocks_ = ceil_div(rows_, block);
  if (is_staged) {
    Layout layout;
    staged_ = Buffers(layout, 1, smaller(block, rows_), length_);
    needs_.worker_bytes = layout.bytes();
  }
}

}  // namespace treadle
