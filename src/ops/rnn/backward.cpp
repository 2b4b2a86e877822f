// The checks, the scratch and the fork of a backward pass.
#include <array>

#include "ops/integer/arguments.hpp"
#include "ops/rnn/backward_call.hpp"
#include "ops/rnn/step_product.hpp"
#include "runtime/trace.hpp"

namespace treadle {

RnnBackwardScratch::RnnBackwardScratch(const RnnModel& model, Index steps, Index batch_size,
                                       Index rows, int workers)
    : packs(StepProduct::repays_packing(steps, batch_size)),
      hidden_layer(model.kernels, model.spec.math, model.spec.weight_type, model.sums, model.width),
      projection(model.kernels, model.spec.math, model.spec.weight_type, model.spec.projection_size,
                 model.projects() ? model.hidden : 0) {
  const Index directions = model.directions;
  const Index projecting = model.projects() ? directions : 0;
  const Index tall = larger(model.sums, model.width);
  const Index wide = larger(model.widest_input(), larger(model.hidden, model.width));
  needs = product_needs_bound(larger(rows, batch_size), wide, tall, workers);
  needs.include(product_needs_bound(tall, wide, rows, workers));
  Layout layout;
  layout.add(needs.shared_bytes);
  tables = layout.add(Schedule::table_bytes(batch_size));
  hidden = {layout, directions, batch_size, model.width};
  carry = {layout, directions, batch_size, model.hidden};
  unprojected = {layout, projecting, batch_size, model.hidden};
  projected = {layout, projecting, rows, model.width};
  input_sums = {layout, directions, rows, model.sums};
  hidden_sums =
      model.spec.cell == Cell::gru ? Buffers(layout, directions, rows, model.sums) : input_sums;
  input = {layout, directions, rows, model.widest_input()};
  packed = layout.add(packs ? directions * (hidden_layer.bytes() + projection.bytes()) : 0);
  needs.shared_bytes = layout.bytes();
}

TeamNeeds backward_needs_bound(const RnnModel& model, Index steps, Index batch_size, int workers) {
  return RnnBackwardScratch(model, steps, batch_size, checked_product(steps, batch_size, "input"),
                            workers)
      .needs;
}

void Rnn::backward(const RnnGradients& tensors, const Context& context) const {
  const Trace trace;
  const RnnModel& model = *operator_;
  check_has_backward(model.spec.quantize, model.spec.weight_type);
  const Workspace workspace(model, tensors.workspace, tensors.lengths, tensors.batch_sizes);
  const Batch& batch = workspace.batch();
  const ConstTensorView workspace_view = raw_view(tensors.workspace);
  const std::array<Argument, 7> all{{{"input_gradient", tensors.input_gradient},
                                     {"initial_hidden_gradient", tensors.initial_hidden_gradient},
                                     {"initial_cell_gradient", tensors.initial_cell_gradient},
                                     {"output_gradient", tensors.output_gradient},
                                     {"final_hidden_gradient", tensors.final_hidden_gradient},
                                     {"final_cell_gradient", tensors.final_cell_gradient},
                                     {"workspace", workspace_view}}};
  const auto written = std::span(all).first(3);
  const auto read = std::span(all).subspan(3);
  check_optional(written[0], batch.sequence_shape(model.spec.input_size));
  check_optional(read[0], batch.sequence_shape(model.directions * model.width));
  model.check_states(written[1], written[2], batch);
  model.check_states(read[1], read[2], batch);
  check_no_overlap(written, read);
  model.check_weights(tensors.weights, written);
  model.check_gradients(tensors.weight_gradients, tensors.weights, all);

  const int workers = workers_for(2 * model.cycles(batch.steps, batch.rows), worker_count(context));
  const RnnBackwardCall call{.model = model,
                             .tensors = tensors,
                             .workspace = workspace,
                             .scratch = {model, batch.steps, batch.size, batch.rows, workers},
                             .output_gradient = Sequences::of(read[0], batch),
                             .input_gradient = Sequences::of(written[0], batch)};
  run_team(context, call.scratch.needs, [&](Worker& worker) { call.run(worker); });
  trace.finish("rnn backward", "kernel=", call.scratch.hidden_layer.kernel().name,
               " cell=", model.spec.cell, " steps=", batch.steps, " batch=", batch.size,
               " in=", model.spec.input_size, " hidden=", model.hidden,
               " layers=", model.spec.layers, " math=", model.spec.math, " workers=", workers);
}

}  // namespace treadle
