// From the last layer to the first. A layer's steps leave the gradients of the gates' sums for all
// its rows; the gradient of each weight, and of the input, is then one large product.
#include <array>

#include "base/tensor_matrix.hpp"
#include "ops/buffers.hpp"
#include "ops/copy_block.hpp"
#include "ops/rnn/operator.hpp"
#include "ops/rnn/step_product.hpp"
#include "ops/rnn/workspace.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

struct Scratch {
  Scratch(const RnnModel& model, Index steps, Index batch_size, Index rows, int workers)
      : packs(StepProduct::repays_packing(steps, batch_size)),
        hidden_layer(model.kernels, model.spec.math, model.spec.weight_type, model.sums,
                     model.width),
        projection(model.kernels, model.spec.math, model.spec.weight_type,
                   model.spec.projection_size, model.projects() ? model.hidden : 0) {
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

  bool packs;
  // The transposed weights, as the steps multiply by them.
  PackedLayer hidden_layer;
  PackedLayer projection;
  Index tables;
  // The gradients of...
  Buffers hidden;
  Buffers carry;
  Buffers unprojected;
  Buffers projected;
  Buffers input_sums;
  Buffers hidden_sums;
  Buffers input;  ///< The first direction's ends up as the output gradient of the layer below.
  Index packed;
  TeamNeeds needs;
};

struct Call {
  const RnnModel& model;
  const RnnGradients& tensors;
  const Workspace& workspace;
  const Scratch& scratch;
  Sequences output_gradient;
  Sequences input_gradient;
};

/// One worker's view of one layer. Its matrices are gradients, unless they are `saved`.
class Layer {
 public:
  Layer(const Call& call, Worker& worker, const Schedule& schedule, Index layer)
      : call_(call),
        model_(call.model),
        kernels_(call.model.kernels),
        worker_(worker),
        schedule_(schedule),
        layer_(layer),
        batch_(call.workspace.batch()),
        directions_{prepare(0), model_.directions == 2 ? prepare(1) : Direction{}},
        hidden_step_(kernels_, directions_[0].through_hidden, directions_[1].through_hidden,
                     model_.width, 1),
        projection_step_(kernels_, directions_[0].through_projection,
                         directions_[1].through_projection, model_.hidden, 1) {}

  void run() const {
    worker_.phase(model_.directions, [&](Index direction) { load_state(direction); });
    run_chains(worker_, model_.directions, batch_.size, model_.sums * model_.width,
               [&](const Chain& chain) {
                 const Index last = call_.tensors.initial_hidden_gradient.given() ? -1 : 0;
                 for (Index step = schedule_.steps() - 1; step >= last; --step)
                   run_step(chain, step);
               });
    worker_.phase(model_.directions, [&](Index direction) { store_state(direction); });
    if (!call_.tensors.weight_gradients.empty()) {
      for (Index direction = 0; direction < model_.directions; ++direction)
        add_up_weights(direction);
    }
    if (layer_ > 0 || call_.input_gradient) pass_down();
  }

 private:
  struct Direction {
    Index entry;
    Workspace::Entry saved;
    Matrix hidden;
    Matrix carry;
    Matrix input_sums;
    Matrix input;
    Sequences output;
    Product through_input;
    Product through_hidden;      ///< From the hidden sums of all steps to `hidden`.
    Product through_projection;  ///< From the projected states of all steps to the cell's output.
  };

  Matrix buffer(const Buffers& buffers, Index which) const {
    return buffers.in(worker_.shared_scratch(), which);
  }

  /// The product that takes a gradient back through `forward`.
  static Product reversed(const Product& forward) {
    return plain_product(forward.math, forward.columns, forward.depth, forward.b);
  }

  Direction prepare(Index direction) const {
    const Scratch& scratch = call_.scratch;
    const Index entry = layer_ * model_.directions + direction;
    const CellProducts forward = model_.plain_products(layer_, call_.tensors.weights[entry]);
    Product hidden = reversed(forward.hidden);
    Product projection = reversed(forward.projection);
    if (scratch.packs) {
      std::byte* data = worker_.shared_scratch() + scratch.packed +
                        direction * (scratch.hidden_layer.bytes() + scratch.projection.bytes());
      scratch.hidden_layer.pack(worker_, data, hidden);
      hidden = scratch.hidden_layer.product(data);
      data += scratch.hidden_layer.bytes();
      scratch.projection.pack(worker_, data, projection);
      projection = scratch.projection.product(data);
    }
    const bool is_top = layer_ == model_.spec.layers - 1;
    const Sequences output =
        is_top ? call_.output_gradient : Sequences::in_step_order(buffer(scratch.input, 0));
    Direction d{.entry = entry,
                .saved = call_.workspace.entry(entry),
                .hidden = buffer(scratch.hidden, direction),
                .carry = buffer(scratch.carry, direction),
                .input_sums = buffer(scratch.input_sums, direction),
                .input = buffer(scratch.input, direction),
                .output = output.from(direction * model_.width),
                .through_input = {},
                .through_hidden = {},
                .through_projection = {}};
    d.through_input = applied(reversed(forward.input), batch_.rows, d.input_sums, d.input);
    d.through_hidden =
        applied(hidden, batch_.size, buffer(scratch.hidden_sums, direction), d.hidden);
    if (model_.projects()) {
      d.through_projection = applied(projection, batch_.size, buffer(scratch.projected, direction),
                                     buffer(scratch.unprojected, direction));
    }
    return d;
  }

  void load_state(Index direction) const {
    const Direction& d = directions_[direction];
    schedule_.load_states(kernels_, state_rows({"", call_.tensors.final_hidden_gradient}, d.entry),
                          model_.width, d.hidden);
    schedule_.load_states(kernels_, state_rows({"", call_.tensors.final_cell_gradient}, d.entry),
                          model_.hidden, d.carry);
  }

  void store_state(Index direction) const {
    const Direction& d = directions_[direction];
    if (model_.spec.cell == Cell::gru) add_to(d.hidden, d.carry, batch_.size, model_.hidden);
    schedule_.store_states(kernels_, d.hidden, d.hidden, model_.width,
                           state_rows({"", call_.tensors.initial_hidden_gradient}, d.entry));
    schedule_.store_states(kernels_, d.carry, d.carry, model_.hidden,
                           state_rows({"", call_.tensors.initial_cell_gradient}, d.entry));
  }

  void add_to(const Matrix& total, const Matrix& values, Index rows, Index columns) const {
    if (!values) return;
    kernels_.finish(
        {.rows = rows, .columns = columns, .values = total, .residual = values, .output = total});
  }

  /// Step -1 only brings the gradient of step 0 to the initial state.
  void run_step(const Chain& chain, Index step) const {
    const Index active = schedule_.active(larger(step, 0));
    const Index active_later = schedule_.active(step + 1);
    const Index row = schedule_.first_row(larger(step, 0));
    hidden_step_.for_blocks(chain, step, active, [&](Index direction, Range ranks, Range units) {
      const Direction& d = directions_[direction];
      // A sequence that ends at this step keeps the gradient of its final state.
      Product product = d.through_hidden;
      product.a = product.a.from(schedule_.first_row(step + 1), 0);
      hidden_step_.multiply(direction, product, {ranks.begin, smaller(ranks.end, active_later)},
                            units, chain.worker);
      if (step < 0) return;
      schedule_.for_runs(d.output, direction == 1, step, ranks,
                         [&](Range run, const Matrix& values) {
                           add_to(d.hidden.from(run.begin, units.begin),
                                  values.from(0, units.begin), run.size(), units.size());
                         });
      if (model_.projects()) {
        copy_block(kernels_, ranks.size(), units.size(), d.hidden.from(ranks.begin, units.begin),
                   d.through_projection.a.from(row + ranks.begin, units.begin));
      } else {
        run_cell(d, d.hidden, row, ranks, units);
      }
    });
    if (!model_.projects() || step < 0) return;
    projection_step_.for_blocks(
        chain, step, active, [&](Index direction, Range ranks, Range units) {
          const Direction& d = directions_[direction];
          Product product = d.through_projection;
          product.a = product.a.from(row, 0);
          projection_step_.multiply(direction, product, ranks, units, chain.worker);
          run_cell(d, product.output, row, ranks, units);
        });
  }

  void run_cell(const Direction& d, const Matrix& hidden, Index row, Range ranks,
                Range units) const {
    const auto block = [&](const Matrix& matrix) {
      return matrix.from(row + ranks.begin, units.begin);
    };
    kernels_.cell_backward(
        {.cell = model_.spec.cell,
         .rows = ranks.size(),
         .units = units.size(),
         .gate_stride = model_.hidden,
         .saved = block(d.saved.cell),
         .previous_hidden = model_.projects() ? Matrix{} : block(d.saved.previous_hidden),
         .hidden_gradient = hidden.from(ranks.begin, units.begin),
         .carry = d.carry.from(ranks.begin, units.begin),
         .input_sums_gradient = block(d.input_sums),
         .hidden_sums_gradient = block(d.through_hidden.a)});
  }

  void add_up_weights(Index direction) const {
    const Direction& d = directions_[direction];
    const RnnWeightGradients& gradients = call_.tensors.weight_gradients[d.entry];
    const bool accumulate = call_.tensors.accumulate;
    const auto add_up = [&](const Product& through, const Matrix& saved, const TensorView& weight,
                            const TensorView& bias) {
      plan_and_run(worker_, kernels_,
                   outer_sums(model_.spec.math, batch_.rows, through.a, through.depth, saved,
                              through.columns, as_rows({"", weight}), accumulate));
      plan_and_run(
          worker_, kernels_,
          column_sums(through.a, batch_.rows, through.depth, as_rows({"", bias}), accumulate));
    };
    add_up(d.through_input, d.saved.input, gradients.input_weight, gradients.input_bias);
    // But for the GRU, the two biases have one gradient.
    const Matrix input_bias = as_rows({"", gradients.input_bias});
    const bool copies =
        model_.spec.cell != Cell::gru && !accumulate && input_bias && input_bias.has_f32_rows();
    add_up(d.through_hidden, d.saved.previous_hidden, gradients.hidden_weight,
           copies ? TensorView{} : gradients.hidden_bias);
    worker_.phase(copies ? 1 : 0, [&](Index) {
      copy_block(kernels_, 1, model_.sums, input_bias, as_rows({"", gradients.hidden_bias}));
    });
    if (model_.projects()) {
      add_up(d.through_projection, d.saved.unprojected, gradients.projection, {});
    }
  }

  void pass_down() const {
    for (Index direction = 0; direction < model_.directions; ++direction) {
      plan_and_run(worker_, kernels_, directions_[direction].through_input);
    }
    const Index features = model_.input_size(layer_);
    for_steps(worker_, 1, {0, schedule_.steps()}, [&](Index, Index step) {
      const Range ranks{0, schedule_.active(step)};
      const Matrix total = directions_[0].input.from(schedule_.first_row(step), 0);
      if (model_.directions == 2) {
        schedule_.for_runs(Sequences::in_step_order(directions_[1].input), true, step, ranks,
                           [&](Range run, const Matrix& values) {
                             add_to(total.from(run.begin, 0), values, run.size(), features);
                           });
      }
      call_.workspace.dropout().apply(model_, schedule_, layer_, false, step, total);
      if (layer_ > 0) return;
      schedule_.for_runs(
          call_.input_gradient, false, step, ranks, [&](Range run, const Matrix& target) {
            copy_block(kernels_, run.size(), features, total.from(run.begin, 0), target);
          });
    });
  }

  const Call& call_;
  const RnnModel& model_;
  const KernelTable& kernels_;
  Worker& worker_;
  const Schedule& schedule_;
  Index layer_;
  const Batch& batch_;
  Direction directions_[2];
  StepProduct hidden_step_;
  StepProduct projection_step_;
};

}  // namespace

TeamNeeds backward_needs_bound(const RnnModel& model, Index steps, Index batch_size, int workers) {
  return Scratch(model, steps, batch_size, checked_product(steps, batch_size, "input"), workers)
      .needs;
}

void Rnn::backward(const RnnGradients& tensors, const Context& context) const {
  const Trace trace;
  const RnnModel& model = *operator_;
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
  const Scratch scratch(model, batch.steps, batch.size, batch.rows, workers);
  const Call call{model,
                  tensors,
                  workspace,
                  scratch,
                  Sequences::of(read[0], batch),
                  Sequences::of(written[0], batch)};
  run_team(context, scratch.needs, [&](Worker& worker) {
    const Schedule schedule(worker, batch, worker.shared_scratch() + scratch.tables);
    for (Index layer = model.spec.layers - 1; layer >= 0; --layer) {
      Layer(call, worker, schedule, layer).run();
    }
    schedule.clear_padding(worker, model.kernels, call.input_gradient, model.spec.input_size);
  });
  trace.finish("rnn backward", "kernel=", scratch.hidden_layer.kernel().name,
               " cell=", model.spec.cell, " steps=", batch.steps, " batch=", batch.size,
               " in=", model.spec.input_size, " hidden=", model.hidden,
               " layers=", model.spec.layers, " math=", model.spec.math, " workers=", workers);
}

}  // namespace treadle
