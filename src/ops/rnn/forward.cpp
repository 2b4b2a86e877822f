// Layer by layer, and within a layer chunk by chunk: the input's product for all the rows of a
// chunk at once, and then its steps.
#include <array>

#include "ops/copy_block.hpp"
#include "ops/rnn/forward_call.hpp"
#include "ops/rnn/step_product.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

/// One worker's view of one layer.
class Layer {
 public:
  Layer(const RnnForwardCall& call, Worker& worker, const Schedule& schedule, Index layer)
      : call_(call),
        model_(call.model),
        kernels_(call.model.kernels),
        worker_(worker),
        schedule_(schedule),
        layer_(layer),
        batch_size_(call.workspace.batch().size),
        directions_{prepare(0), model_.directions == 2 ? prepare(1) : Direction{}},
        hidden_step_(kernels_, directions_[0].products.hidden, directions_[1].products.hidden,
                     model_.hidden, model_.gates),
        projection_step_(kernels_, directions_[0].products.projection,
                         directions_[1].products.projection, model_.width, 1) {}

  void run() const {
    worker_.phase(model_.directions, [&](Index direction) { load_state(direction); });
    for (Index step = 0; step < schedule_.steps();) {
      const Range chunk = chunk_from(step);
      multiply_input(chunk);
      run_chains(worker_, model_.directions, batch_size_, model_.sums * model_.width,
                 [&](const Chain& chain) {
                   for (Index i = chunk.begin; i < chunk.end; ++i) run_step(chain, chunk, i);
                 });
      step = chunk.end;
    }
    worker_.phase(model_.directions, [&](Index direction) { store_state(direction); });
  }

 private:
  struct Direction {
    Index entry;
    CellProducts products;
    Workspace::Entry saved;
    Matrix hidden[2];  ///< By the parity of the step that reads it.
    Matrix cell;
    Matrix input_sums;
    Sequences output;
  };

  Matrix buffer(const Buffers& buffers, Index which) const {
    return buffers.in(worker_.shared_scratch(), which);
  }

  Sequences output_of(Index layer) const {
    if (layer == model_.spec.layers - 1) return call_.output;
    return Sequences::in_step_order(buffer(call_.scratch.between_layers, layer % 2));
  }

  CellProducts weights_of(Index direction) const {
    const Index entry = layer_ * model_.directions + direction;
    CellProducts products;
    if (call_.packed_weights != nullptr) {
      std::byte* data = call_.packed_weights + model_.entry_offset(entry);
      products.input = model_.input_layer(layer_).product(data + model_.recurrent_bytes());
      model_.use_packed_recurrent(data, products);
      return products;
    }
    products = model_.plain_products(layer_, call_.plain_weights[entry]);
    if (call_.packs) {
      std::byte* data =
          worker_.shared_scratch() + call_.scratch.packed + direction * model_.recurrent_bytes();
      model_.pack_recurrent(worker_, data, call_.plain_weights[entry]);
      model_.use_packed_recurrent(data, products);
    }
    return products;
  }

  Direction prepare(Index direction) const {
    const RnnForwardScratch& scratch = call_.scratch;
    const Index entry = layer_ * model_.directions + direction;
    Direction d{.entry = entry,
                .products = weights_of(direction),
                .saved = call_.workspace.entry(entry),
                .hidden = {buffer(scratch.hidden, 2 * direction),
                           buffer(scratch.hidden, 2 * direction + 1)},
                .cell = buffer(scratch.cell, direction),
                .input_sums = buffer(scratch.input_sums, direction),
                .output = output_of(layer_).from(direction * model_.width)};
    d.products.hidden = applied(d.products.hidden, batch_size_, d.hidden[0],
                                buffer(scratch.hidden_sums, direction));
    if (model_.projects()) {
      d.products.projection = applied(d.products.projection, batch_size_,
                                      buffer(scratch.unprojected, direction), d.hidden[1]);
    }
    return d;
  }

  void load_state(Index direction) const {
    const Direction& d = directions_[direction];
    schedule_.load_states(kernels_, state_rows({"", call_.extras.initial_hidden}, d.entry),
                          model_.width, d.hidden[0]);
    schedule_.load_states(kernels_, state_rows({"", call_.extras.initial_cell}, d.entry),
                          model_.hidden, d.cell);
  }

  void store_state(Index direction) const {
    const Direction& d = directions_[direction];
    schedule_.store_states(kernels_, d.hidden[0], d.hidden[1], model_.width,
                           state_rows({"", call_.extras.final_hidden}, d.entry));
    schedule_.store_states(kernels_, d.cell, d.cell, model_.hidden,
                           state_rows({"", call_.extras.final_cell}, d.entry));
  }

  Range chunk_from(Index step) const {
    const Index limit = schedule_.first_row(step) + call_.scratch.chunk_rows;
    Index end = step + 1;
    while (end < schedule_.steps() && schedule_.first_row(end + 1) <= limit) ++end;
    return {step, end};
  }

  void multiply_input(Range chunk) const {
    const Index first_row = schedule_.first_row(chunk.begin);
    const Index rows = schedule_.first_row(chunk.end) - first_row;
    const auto gathered = [&](Index direction) {
      return call_.workspace ? directions_[direction].saved.input.from(first_row, 0)
                             : buffer(call_.scratch.input, direction);
    };
    const Sequences source = layer_ == 0 ? call_.input : output_of(layer_ - 1);
    for_steps(worker_, model_.directions, chunk, [&](Index direction, Index step) {
      const Matrix target = gathered(direction).from(schedule_.first_row(step) - first_row, 0);
      schedule_.for_runs(source, direction == 1, step, {0, schedule_.active(step)},
                         [&](Range ranks, const Matrix& run) {
                           copy_block(kernels_, ranks.size(), model_.input_size(layer_), run,
                                      target.from(ranks.begin, 0));
                         });
      call_.workspace.dropout().apply(model_, schedule_, layer_, direction == 1, step, target);
    });
    for (Index direction = 0; direction < model_.directions; ++direction) {
      const Direction& d = directions_[direction];
      plan_and_run(worker_, kernels_,
                   applied(d.products.input, rows, gathered(direction), d.input_sums));
    }
  }

  void run_step(const Chain& chain, Range chunk, Index step) const {
    const Index active = schedule_.active(step);
    const Index row = schedule_.first_row(step);
    const Index chunk_row = row - schedule_.first_row(chunk.begin);
    hidden_step_.for_blocks(chain, step, active, [&](Index direction, Range ranks, Range units) {
      const Direction& d = directions_[direction];
      Product product = d.products.hidden;
      product.a = d.hidden[step % 2];
      hidden_step_.multiply(direction, product, ranks, units, chain.worker);

      const auto block = [&](const Matrix& matrix, Index first_row = 0) {
        return matrix.from(first_row + ranks.begin, units.begin);
      };
      const bool projects = model_.projects();
      const Matrix result = block(projects ? d.products.projection.a : d.hidden[1 - step % 2]);
      kernels_.cell_forward(
          {.cell = model_.spec.cell,
           .rows = ranks.size(),
           .units = units.size(),
           .gate_stride = model_.hidden,
           .input_sums = block(d.input_sums, chunk_row),
           .hidden_sums = product.output.from(ranks.begin, hidden_step_.column(units.begin)),
           .hidden_interleaved = hidden_step_.interleaved(),
           .previous_hidden = projects ? Matrix{} : block(product.a),
           .cell_state = block(d.cell),
           .hidden = result,
           .saved = block(d.saved.cell, row)});
      if (projects) {
        copy_block(kernels_, ranks.size(), units.size(), result, block(d.saved.unprojected, row));
      } else {
        emit(direction, step, ranks, units);
      }
    });
    if (!model_.projects()) return;
    projection_step_.for_blocks(
        chain, step, active, [&](Index direction, Range ranks, Range units) {
          Product product = directions_[direction].products.projection;
          product.output = directions_[direction].hidden[1 - step % 2];
          projection_step_.multiply(direction, product, ranks, units, chain.worker);
          emit(direction, step, ranks, units);
        });
  }

  /// Hands a block of the new hidden state to the output, and of the old one to the workspace.
  void emit(Index direction, Index step, Range ranks, Range units) const {
    const Direction& d = directions_[direction];
    schedule_.for_runs(d.output, direction == 1, step, ranks, [&](Range run, const Matrix& target) {
      copy_block(kernels_, run.size(), units.size(),
                 d.hidden[1 - step % 2].from(run.begin, units.begin), target.from(0, units.begin));
    });
    if (!call_.workspace) return;
    copy_block(kernels_, ranks.size(), units.size(),
               d.hidden[step % 2].from(ranks.begin, units.begin),
               d.saved.previous_hidden.from(schedule_.first_row(step) + ranks.begin, units.begin));
  }

  const RnnForwardCall& call_;
  const RnnModel& model_;
  const KernelTable& kernels_;
  Worker& worker_;
  const Schedule& schedule_;
  Index layer_;
  Index batch_size_;
  Direction directions_[2];
  StepProduct hidden_step_;
  StepProduct projection_step_;
};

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
  Layout layout;
  layout.add(needs.shared_bytes);
  tables = layout.add(Schedule::table_bytes(batch_size));
  hidden = {layout, 2 * directions, batch_size, model.width};
  cell = {layout, directions, batch_size, model.hidden};
  unprojected = {layout, model.projects() ? directions : 0, batch_size, model.hidden};
  hidden_sums = {layout, directions, batch_size, model.hidden_layer.columns()};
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

void RnnForwardCall::run(Worker& worker, std::byte* tables) const {
  const Schedule schedule(worker, batch, tables);
  for (Index layer = 0; layer < model.spec.layers; ++layer) {
    Layer(*this, worker, schedule, layer).run();
  }
  schedule.clear_padding(worker, model.kernels, output, model.directions * model.width);
}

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
