#include "graph/rounding_calls.hpp"

#include "base/tensor_matrix.hpp"
#include "runtime/cpu.hpp"

namespace treadle::graph {

RoundCall::RoundCall(const ConstTensorView& input, const TensorView& output, int workers)
    : rows_(input.shape[0]),
      input_(as_rows({"input", input})),
      output_(as_rows({"output", output})),
      rounder_(active_kernels(), input.shape[1]) {
  const double cycles =
      double(rows_ * input.shape[1]) * RowRounder::cycles_per_value(active_kernels());
  needs_ = {workers_for(cycles, workers), 0, rounder_.scratch_bytes()};
}

RoundingProductCall::RoundingProductCall(const Product& product, int workers)
    : product_(product), rounded_(product.output), rounder_(active_kernels(), product.columns) {
  product_.output = f32_rows(rounded_.data, spread_stride(product.columns));  // To plan with.
  plan_ = plan_product(active_kernels(), product_, workers);
  needs_ = plan_.needs;
  needs_.include({.worker_bytes = rounder_.scratch_bytes()});
  const bool has_whole_rows = plan_.column_blocks == 1;
  Index& bytes = has_whole_rows ? needs_.worker_bytes : needs_.shared_bytes;
  Layout layout;
  layout.add(bytes);
  results_ = Buffers(layout, 1, has_whole_rows ? plan_.tile_rows : product.rows, product.columns);
  bytes = layout.bytes();
}

void RoundingProductCall::run(Worker& worker) const {
  Product product = product_;
  if (plan_.column_blocks != 1) {
    product.output = results_.in(worker.shared_scratch());
    run_product(worker, product, plan_, worker.shared_scratch());
    round_in_parallel(worker, rounder_, product.rows, product.output, rounded_);
    return;
  }
  const Matrix results = results_.in(worker.own_scratch());
  const Index last = worker.own_stripe(plan_.tiles()).end - 1;
  worker.phase(plan_.tiles(), [&](Index tile) {
    const Range rows = rows_of_tile(product, plan_, tile);
    product.output = results.from(-rows.begin, 0);
    run_product_tile(product, plan_, tile, worker.own_scratch(),
                     tile == last ? worker.upcoming : PrefetchRange{});
    rounder_.round(rows.size(), results, rounded_.from(rows.begin, 0), worker.own_scratch());
  });
}

}  // namespace treadle::graph
