// The checks, the scratch and the fork of a forward pass.
#include <array>

#include "ops/integer/arguments.hpp"
#include "ops/rnn/forward_call.hpp"
#include "ops/rnn/hidden_product.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

Batch checked_batch(const RnnModel& model, const Argument& input, bool is_packed,
                    std::span<const RnnWeights> plain_weights, const Argument& output,
                    const RnnExtras& extras) {
  check_features(input, model.spec.input_size);
  const Batch batch = Batch::of("input", input.shape, extras.lengths, extras.batch_sizes);
  check_tensor(output, batch.sequence_shape(model.directions * model.width));
  check_type(output, model.spec.output_type);
  const std::array<Argument, 2> initial{
      {{"initial_hidden", extras.initial_hidden}, {"initial_cell", extras.initial_cell}}};
  const ConstTensorView workspace_view = raw_view(extras.workspace);
  const std::array<Argument, 4> written{{{"final_hidden", extras.final_hidden},
                                         {"final_cell", extras.final_cell},
                                         output,
                                         {"workspace", workspace_view}}};
  model.check_states(initial[0], initial[1], batch);
  model.check_states(written[0], written[1], batch);
  check_no_overlap(written, std::array{input});
  for (std::size_t i = 0; i < initial.size(); ++i) {
    if (!same_view(initial[i], written[i])) check_no_overlap(written, std::array{initial[i]});
  }
  if (model.spec.quantize != Quantize::none && !extras.workspace.empty()) {
    fail("workspace is given, expected none with quantize: rounding has no gradient");
  }
  if (!is_packed) check_may_be_plain(model.spec.quantize);
  if (!is_packed) model.check_weights(plain_weights, written);
  return batch;
}

void run_forward(const RnnModel& model, const Argument& input, std::byte* packed_weights,
                 std::span<const RnnWeights> plain_weights, const Argument& output,
                 const Context& context, const RnnExtras& extras) {
  const Trace trace;
  const RnnForwardCall call(model, input, packed_weights, plain_weights, output, extras,
                            worker_count(context));
  run_team(context, call.scratch.needs, [&](Worker& worker) {
    call.run(worker, worker.shared_scratch() + call.scratch.tables);
  });
  call.workspace.seal();
  trace.finish("rnn forward", "kernel=", model.hidden_layer.kernel().name,
               " cell=", model.spec.cell, " steps=", call.batch.steps, " batch=", call.batch.size,
               " in=", model.spec.input_size, " hidden=", model.hidden,
               " layers=", model.spec.layers,
               " weights=", packed_weights != nullptr ? "packed" : "plain",
               " math=", model.spec.math, " workers=", call.scratch.needs.workers);
}

}  // namespace

RnnForwardScratch::RnnForwardScratch(const RnnModel& model, Index batch_size, Index rows,
                                     bool packs, int workers) {
  // Enough rows to hide the reading of the input's weights, and few enough to stay in the cache.
  constexpr Index chunk_sums = 512 * kib;
  const Index wanted = larger(96, smaller(384, chunk_sums / model.sums));
  chunk_rows = smaller(rows, larger(batch_size, wanted));

  const Index directions = model.directions;
  needs = product_needs_bound(
      larger(chunk_rows, batch_size), larger(model.hidden_layer.columns(), model.width),
      larger(model.widest_input(), larger(model.hidden, model.width)), workers);
  needs.include(model.integer_needs_bound(larger(chunk_rows, batch_size), workers));
  Layout layout;
  layout.add(needs.shared_bytes);
  tables = layout.add(Schedule::table_bytes(batch_size));
  hidden = {layout, directions, 2 * batch_size, model.width};
  cell = {layout, directions, batch_size, model.hidden};
  unprojected = {layout, model.projects() ? directions : 0, batch_size, model.hidden};
  hidden_sums = {layout, 2 * directions, HiddenProduct::sums_rows(batch_size),
                 model.hidden_layer.columns()};
  input = {layout, directions, chunk_rows, model.widest_input()};
  input_sums = {layout, directions, chunk_rows, model.sums};
  between_layers = {layout, smaller(model.spec.layers - 1, 2), rows, directions * model.width};
  packed = layout.add(packs ? directions * model.recurrent_bytes() : 0);
  needs.shared_bytes = layout.bytes();
}

RnnForwardCall::RnnForwardCall(const RnnModel& layers, const Argument& from, std::byte* packed,
                               std::span<const RnnWeights> plain, const Argument& to,
                               const RnnExtras& options, int workers)
    : model(layers),
      packed_weights(packed),
      plain_weights(plain),
      extras(options),
      batch(checked_batch(model, from, packed != nullptr, plain, to, extras)),
      packs(packed == nullptr && StepProduct::repays_packing(batch.steps, batch.size)),
      input(Sequences::of(from, batch)),
      output(Sequences::of(to, batch)),
      workspace(model, extras.workspace, batch, {extras.seed, extras.dropout}),
      scratch(model, batch.size, batch.rows, packs,
              workers_for(model.cycles(batch.steps, batch.rows), workers)) {}

TeamNeeds forward_needs_bound(const RnnModel& model, Index steps, Index batch_size, int workers) {
  const Index rows = checked_product(steps, batch_size, "input");
  return RnnForwardScratch(model, batch_size, rows, StepProduct::repays_packing(steps, batch_size),
                           workers)
      .needs;
}

void Rnn::forward(const ConstTensorView& input, const PackedWeights& weights,
                  const TensorView& output, const Context& context, const RnnExtras& extras) const {
  run_forward(*operator_, {"input", input}, operator_->frame.open(weights), {}, {"output", output},
              context, extras);
}

void Rnn::forward(const ConstTensorView& input, std::span<const RnnWeights> weights,
                  const TensorView& output, const Context& context, const RnnExtras& extras) const {
  run_forward(*operator_, {"input", input}, nullptr, weights, {"output", output}, context, extras);
}

}  // namespace treadle
