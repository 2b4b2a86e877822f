// A residual, ReLU and clamps, for the sums that a kernel could not finish in its registers.
#pragma once

#include "kernels/access.hpp"
#include "kernels/epilogue_steps.hpp"

namespace treadle::kernels {

template <class Isa, DataType Output>
void add_rows(const Addition& given) {
  using Vec = typename Isa::Vec;
  const Addition work = given;
  const bool is_plain = work.values.has_f32_rows() && work.output.column_stride == 1 &&
                        (!work.residual || work.residual.has_f32_rows());
  for (Index row = 0; is_plain && row < work.rows; ++row) {
    const float* values = work.values.floats() + row * work.values.row_stride;
    const float* residual = work.residual.from(row, 0).floats();
    std::byte* output = work.output.data + row * work.output.row_stride * element_bytes(Output);
    for_each_vector<Isa>(work.columns, [&](Index column, Index count) TREADLE_LAMBDA {
      Vec x = load<Isa>(values + column, count);
      if (residual != nullptr) x += load<Isa>(residual + column, count);
      store<Isa, Output>(output + column * element_bytes(Output), bounded<Isa>(x, work.bounds),
                         count);
    });
  }
  for (Index row = 0; !is_plain && row < work.rows; ++row) {
    const Row<Isa> values(work.values, row);
    const Row<Isa> residual(work.residual, row);
    const Row<Isa> output(work.output, row);
    for (Index column = 0; column < work.columns; column += Isa::lanes) {
      const Index count = work.columns - column;
      Vec x = values.load(column, count);
      if (residual) x += residual.load(column, count);
      output.template store<Output>(column, bounded<Isa>(x, work.bounds), count);
    }
  }
}

}  // namespace treadle::kernels
