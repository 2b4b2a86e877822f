#include "ops/norm/softmax.hpp"

namespace treadle {

SoftmaxCall::SoftmaxCall(const SoftmaxSpec& spec, const ConstTensorView& input,
                         const TensorView& output, int workers)
    : spec_(&spec),
      rows_({"input", input}, {"output", output}, /*cycles_per_element=*/1.5, workers) {}

void SoftmaxCall::run(Worker& worker) const {
  const auto softmax = [&](Index rows, const Matrix& input, const Matrix& output) {
    active_kernels().norms.softmax(
        {rows, rows_.length(), input, output, spec_->logarithm, spec_->zeroes_masked_rows});
  };
  worker.phase(rows_.tiles(),
               [&](Index tile) { rows_.run_tile(tile, worker.own_scratch(), softmax); });
}

}  // namespace treadle
