#include "ops/norm/norm.hpp"

#include "base/tensor_matrix.hpp"
#include "ops/integer/rounded_rows.hpp"

namespace treadle {

NormCall::NormCall(const NormSpec& spec, const ConstTensorView& input,
                   const ConstTensorView& weight, const ConstTensorView& bias,
                   const TensorView& output, int workers, const TensorView& rounded)
    : spec_(&spec),
      rows_({"input", input}, {"output", output},
            /*cycles_per_element=*/rounded.given() ? 1.2 : 0.7, workers),
      rounded_(as_rows({"rounded", rounded})),
      needs_(rows_.needs()) {
  const Dims shape{rows_.length()};
  check_optional({"weight", weight}, shape);
  check_optional({"bias", bias}, shape);
  weight_ = as_rows({"weight", weight});
  bias_ = as_rows({"bias", bias});
  if (!weight_.has_f32_rows() || !bias_.has_f32_rows()) {
    Layout layout;
    layout.add(needs_.worker_bytes);
    parameters_ = Buffers(layout, 2, 1, rows_.length());
    needs_.worker_bytes = layout.bytes();
  }
  if (rounded_) {
    rounder_offset_ = needs_.worker_bytes;
    needs_.worker_bytes += RowRounder(active_kernels(), rows_.length()).scratch_bytes();
  }
}

const float* NormCall::as_floats(const Matrix& row, const Matrix& place) const {
  if (!row || row.has_f32_rows()) return row.floats();
  copy_block(active_kernels(), 1, rows_.length(), row, place);
  return place.floats();
}

void NormCall::run(Worker& worker) const {
  std::byte* scratch = worker.own_scratch();
  worker.phase(rows_.tiles(), [&](Index tile) {
    rows_.run_tile(tile, scratch, [&](Index rows, const Matrix& input, const Matrix& output) {
      active_kernels().norms.normalize({.rows = rows,
                                        .length = rows_.length(),
                                        .input = input,
                                        .output = output,
                                        .weight = as_floats(weight_, parameters_.in(scratch, 0)),
                                        .bias = as_floats(bias_, parameters_.in(scratch, 1)),
                                        .epsilon = spec_->epsilon,
                                        .centres = spec_->centres});
      if (!rounded_) return;
      Matrix target = rounded_.from(rows_.first_dense_row(tile), 0);
      target.row_stride *= rows_.row_step();
      RowRounder(active_kernels(), rows_.length())
          .round(rows, output, target, scratch + rounder_offset_);
    });
  });
}

}  // namespace treadle
