// Layer by layer, and within a layer chunk by chunk: the input's product for all the rows of a
// chunk at once, and then its steps. A worker with enough sequences of its own takes their input
// step by step instead.
#include "ops/copy_block.hpp"
#include "ops/rnn/forward_call.hpp"
#include "ops/rnn/hidden_product.hpp"
#include "ops/rnn/layer.hpp"

namespace treadle {
namespace {

class ForwardLayer : RnnLayer {
 public:
  ForwardLayer(const RnnForwardCall& call, Worker& worker, const Schedule& schedule, Index layer)
      : RnnLayer(call.model, call.batch, worker, schedule, layer),
        call_(call),
        directions_{prepare(0), model_.directions == 2 ? prepare(1) : Direction{}},
        hidden_step_(model_, directions_[0].recurrence, directions_[1].recurrence,
                     {.steps = batch_.steps,
                      .starts_from_zeros = !call.extras.initial_hidden.given(),
                      .fixed_order = call.packed_weights != nullptr}),
        projection_step_(kernels_, directions_[0].projection, directions_[1].projection,
                         model_.width, 1) {}

  void run() const {
    const RnnExtras& extras = call_.extras;
    worker_.phase(model_.directions, [&](Index direction) {
      const Direction& d = directions_[direction];
      load_states(direction, extras.initial_hidden, extras.initial_cell, d.hidden[0], d.cell);
    });
    // Plain weights would be packed again for each step.
    const bool takes_own_input = call_.packed_weights != nullptr && worker_.team_size() > 1 &&
                                 has_own_sequences(model_.input_size(layer_) + model_.width);
    takes_own_input ? run_step_by_step() : run_in_chunks();
    worker_.phase(model_.directions, [&](Index direction) {
      const Direction& d = directions_[direction];
      store_states(direction, d.hidden[0], d.hidden[1], d.cell, extras.final_hidden,
                   extras.final_cell);
    });
  }

 private:
  struct Direction {
    Product input;
    HiddenProduct::Operands recurrence;
    Product projection;
    Workspace::Entry saved;
    Matrix hidden[2];  ///< By the parity of the step that reads it.
    Matrix cell;
    Matrix input_sums;
    Sequences output;
  };

  Sequences output_of(Index layer) const {
    if (layer == model_.spec.layers - 1) return call_.output;
    return Sequences::in_step_order(buffer(call_.scratch.between_layers, layer % 2));
  }

  CellProducts weights_of(Index direction) const {
    CellProducts products;
    if (call_.packed_weights != nullptr) {
      std::byte* data = call_.packed_weights + model_.entry_offset(entry(direction));
      products.input = model_.input_layer(layer_).product(data + model_.recurrent_bytes());
      model_.use_packed_recurrent(data, products);
      return products;
    }
    const RnnWeights& weights = call_.plain_weights[entry(direction)];
    products = model_.plain_products(layer_, weights);
    if (call_.packs) {
      std::byte* data =
          worker_.shared_scratch() + call_.scratch.packed + direction * model_.recurrent_bytes();
      model_.pack_recurrent(worker_, data, weights);
      model_.use_packed_recurrent(data, products);
    }
    return products;
  }

  Direction prepare(Index direction) const {
    const RnnForwardScratch& scratch = call_.scratch;
    const CellProducts weights = weights_of(direction);
    const Matrix even = buffer(scratch.hidden, direction);
    const Matrix odd = even.from(batch_.size, 0);
    return {.input = weights.input,
            .recurrence = {applied(weights.hidden, batch_.size, even,
                                   buffer(scratch.hidden_sums, 2 * direction)),
                           buffer(scratch.hidden_sums, 2 * direction + 1)},
            .projection = model_.projects() ? applied(weights.projection, batch_.size,
                                                      buffer(scratch.unprojected, direction), odd)
                                            : weights.projection,
            .saved = call_.workspace.entry(entry(direction)),
            .hidden = {even, odd},
            .cell = buffer(scratch.cell, direction),
            .input_sums = buffer(scratch.input_sums, direction),
            .output = output_of(layer_).from(direction * model_.width)};
  }

  Range chunk_from(Index step) const {
    const Index limit = schedule_.first_row(step) + call_.scratch.chunk_rows;
    Index end = step + 1;
    while (end < schedule_.steps() && schedule_.first_row(end + 1) <= limit) ++end;
    return {step, end};
  }

  void run_in_chunks() const {
    for (Index step = 0; step < schedule_.steps();) {
      const Range chunk = chunk_from(step);
      const Index rows = schedule_.first_row(chunk.end) - schedule_.first_row(chunk.begin);
      for_steps(model_.directions, chunk, [&](Index direction, Index i) {
        gather(direction, chunk, i, {0, schedule_.active(i)});
      });
      for (Index direction = 0; direction < model_.directions; ++direction) {
        plan_and_run(worker_, kernels_, input_product(direction, chunk, rows));
      }
      run_chains([&](const Chain& chain) {
        for (Index i = chunk.begin; i < chunk.end; ++i) run_step(chain, chunk, i);
      });
      step = chunk.end;
    }
  }

  void run_step_by_step() const {
    run_chains([&](const Chain& chain) {
      const Index direction = chain.directions.begin;
      const ProductPlan plan = plan_blocks(kernels_, input_product(direction, {0, 1}, batch_.size));
      for (Index step = 0; step < schedule_.steps(); ++step) {
        const Range ranks{chain.ranks.begin, smaller(chain.ranks.end, schedule_.active(step))};
        if (ranks.size() <= 0) return;
        const Range chunk{step, step + 1};
        gather(direction, chunk, step, ranks);
        run_product_block(input_product(direction, chunk, batch_.size), plan, ranks,
                          {0, model_.sums}, chain.worker.own_scratch());
        run_step(chain, chunk, step);
      }
    });
  }

  /// The input's rows of a chunk, in step order.
  Matrix gathered(Index direction, Range chunk) const {
    if (!call_.workspace) return buffer(call_.scratch.input, direction);
    return directions_[direction].saved.input.from(schedule_.first_row(chunk.begin), 0);
  }

  Product input_product(Index direction, Range chunk, Index rows) const {
    const Direction& d = directions_[direction];
    return applied(d.input, rows, gathered(direction, chunk), d.input_sums);
  }

  void gather(Index direction, Range chunk, Index step, Range ranks) const {
    const Sequences source = layer_ == 0 ? call_.input : output_of(layer_ - 1);
    const Matrix target =
        gathered(direction, chunk)
            .from(schedule_.first_row(step) - schedule_.first_row(chunk.begin), 0);
    schedule_.for_runs(source, direction == 1, step, ranks, [&](Range run, const Matrix& rows) {
      copy_block(kernels_, run.size(), model_.input_size(layer_), rows, target.from(run.begin, 0));
    });
    call_.workspace.dropout().apply(model_, schedule_, layer_, direction == 1, step, ranks, target);
  }

  void run_step(const Chain& chain, Range chunk, Index step) const {
    const Index active = schedule_.active(step);
    const Index row = schedule_.first_row(step);
    const Index chunk_row = row - schedule_.first_row(chunk.begin);
    const auto run_cell = [&](Index direction, Range ranks, Range units, const Matrix& sums) {
      const Direction& d = directions_[direction];
      const auto block = [&](const Matrix& matrix, Index first_row = 0) {
        return matrix.from(first_row + ranks.begin, units.begin);
      };
      const bool projects = model_.projects();
      const Matrix result = block(projects ? d.projection.a : d.hidden[1 - step % 2]);
      kernels_.cell_forward({.cell = model_.spec.cell,
                             .rows = ranks.size(),
                             .units = units.size(),
                             .gate_stride = model_.hidden,
                             .input_sums = block(d.input_sums, chunk_row),
                             .hidden_sums = sums,
                             .hidden_interleaved = hidden_step_.interleaved(),
                             .previous_hidden = projects ? Matrix{} : block(d.hidden[step % 2]),
                             .cell_state = block(d.cell),
                             .hidden = result,
                             .saved = block(d.saved.cell, row)});
      if (projects) {
        copy_block(kernels_, ranks.size(), units.size(), result, block(d.saved.unprojected, row));
      } else {
        emit(direction, step, ranks, units);
      }
    };
    hidden_step_.for_blocks(chain, step, active, run_cell);
    if (!model_.projects()) return;
    projection_step_.for_blocks(
        chain, step, active, [&](Index direction, Range ranks, Range units) {
          Product product = directions_[direction].projection;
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
  Direction directions_[2];
  HiddenProduct hidden_step_;
  StepProduct projection_step_;
};

}  // namespace

void RnnForwardCall::run(Worker& worker, std::byte* tables) const {
  const Schedule schedule(worker, batch, tables);
  for (Index layer = 0; layer < model.spec.layers; ++layer) {
    ForwardLayer(*this, worker, schedule, layer).run();
  }
  schedule.clear_padding(worker, model.kernels, output, model.directions * model.width);
}

}  // namespace treadle
