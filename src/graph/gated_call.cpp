#include "graph/gated_call.hpp"

#include "graph/layer_calls.hpp"
#include "ops/elementwise/interpreter.hpp"
#include "runtime/cpu.hpp"

namespace treadle::graph {
namespace {

Product dense_product(Product product) {
  product.output.row_stride = product.columns;
  product.output.column_stride = 1;
  return product;
}

/// As one of several, it has a single phase.
ProductPlan plan_in_pair(const Product& product, int workers) {
  return plan_product(active_kernels(), product, workers, 2);
}

}  // namespace

GatedCall::GatedCall(const GatedLinears& op, const Operands& operands)
    : gate_(product_of(op.gate, 0, operands)),
      up_(dense_product(product_of(op.up, 1, operands))),
      gate_plan_(plan_in_pair(gate_, operands.workers)),
      up_plan_(plan_in_pair(up_, operands.workers)),
      needs_(gate_plan_.needs) {
  needs_.include(up_plan_.needs);
  needs_.shared_bytes = round_up(up_.rows * up_.output.row_bytes(), cache_line_bytes);
}

PrefetchRange GatedCall::first_weights(const Worker& worker) const {
  return treadle::first_weights(gate_, gate_plan_, worker.own_stripe(gate_plan_.tiles()).begin);
}

void GatedCall::run(Worker& worker) const {
  static constexpr Instruction multiply{.function = Function::multiply, .arguments = {0, 1}};
  worker.phase(gate_plan_.tiles(), [&](Index tile) {
    const Range rows = rows_of_tile(gate_, gate_plan_, tile);
    const Range columns = columns_of_tile(gate_, gate_plan_, tile);
    Product up = up_;
    up.output.data = worker.shared_scratch();
    run_product_tile(gate_, gate_plan_, tile, worker.own_scratch());
    run_product_block(up, up_plan_, rows, columns, worker.own_scratch());
    const Matrix result = gate_.output.from(rows.begin, columns.begin);
    const Matrix matrices[] = {result, up.output.from(rows.begin, columns.begin), result};
    Interpreter({&multiply, 1}, 2, false).run(rows.size(), columns.size(), matrices);
  });
}

}  // namespace treadle::graph
