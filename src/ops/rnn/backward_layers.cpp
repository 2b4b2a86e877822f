// From the last layer to the first. A layer's steps leave the gradients of the gates' sums for all
// its rows; the gradient of each weight, and of the input, is then one large product.
#include "base/tensor_matrix.hpp"
#include "ops/copy_block.hpp"
#include "ops/rnn/backward_call.hpp"
#include "ops/rnn/layer.hpp"

namespace treadle {
namespace {

/// Its matrices are gradients, unless they are `saved`.
class BackwardLayer : RnnLayer {
 public:
  BackwardLayer(const RnnBackwardCall& call, Worker& worker, const Schedule& schedule, Index layer)
      : RnnLayer(call.model, call.workspace.batch(), worker, schedule, layer),
        call_(call),
        directions_{prepare(0), model_.directions == 2 ? prepare(1) : Direction{}},
        hidden_step_(kernels_, directions_[0].through_hidden, directions_[1].through_hidden,
                     model_.width, 1),
        projection_step_(kernels_, directions_[0].through_projection,
                         directions_[1].through_projection, model_.hidden, 1) {}

  void run() const {
    const RnnGradients& tensors = call_.tensors;
    worker_.phase(model_.directions, [&](Index direction) {
      const Direction& d = directions_[direction];
      load_states(direction, tensors.final_hidden_gradient, tensors.final_cell_gradient, d.hidden,
                  d.carry);
    });
    const Index last = tensors.initial_hidden_gradient.given() ? -1 : 0;
    run_chains([&](const Chain& chain) {
      for (Index step = schedule_.steps() - 1; step >= last; --step) run_step(chain, step);
    });
    worker_.phase(model_.directions, [&](Index direction) {
      const Direction& d = directions_[direction];
      if (model_.spec.cell == Cell::gru) {
        add_block(kernels_, batch_.size, model_.hidden, d.carry, d.hidden);
      }
      store_states(direction, d.hidden, d.hidden, d.carry, tensors.initial_hidden_gradient,
                   tensors.initial_cell_gradient);
    });
    if (!tensors.weight_gradients.empty()) {
      for (Index direction = 0; direction < model_.directions; ++direction)
        add_up_weights(direction);
    }
    if (layer_ > 0 || call_.input_gradient) pass_down();
  }

 private:
  struct Direction {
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

  /// The product that takes a gradient back through `forward`.
  static Product reversed(const Product& forward) {
    return plain_product(forward.math, forward.columns, forward.depth, forward.b);
  }

  Direction prepare(Index direction) const {
    const RnnBackwardScratch& scratch = call_.scratch;
    const CellProducts forward =
        model_.plain_products(layer_, call_.tensors.weights[entry(direction)]);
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
    Direction d{.saved = call_.workspace.entry(entry(direction)),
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
      schedule_.for_runs(
          d.output, direction == 1, step, ranks, [&](Range run, const Matrix& values) {
            add_block(kernels_, run.size(), units.size(), values.from(0, units.begin),
                      d.hidden.from(run.begin, units.begin));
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
    const RnnWeightGradients& gradients = call_.tensors.weight_gradients[entry(direction)];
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
    for_steps(1, {0, schedule_.steps()}, [&](Index, Index step) {
      const Range ranks{0, schedule_.active(step)};
      const Matrix total = directions_[0].input.from(schedule_.first_row(step), 0);
      if (model_.directions == 2) {
        schedule_.for_runs(Sequences::in_step_order(directions_[1].input), true, step, ranks,
                           [&](Range run, const Matrix& values) {
                             add_block(kernels_, run.size(), features, values,
                                       total.from(run.begin, 0));
                           });
      }
      call_.workspace.dropout().apply(model_, schedule_, layer_, false, step, ranks, total);
      if (layer_ > 0) return;
      schedule_.for_runs(
          call_.input_gradient, false, step, ranks, [&](Range run, const Matrix& target) {
            copy_block(kernels_, run.size(), features, total.from(run.begin, 0), target);
          });
    });
  }

  const RnnBackwardCall& call_;
  Direction directions_[2];
  StepProduct hidden_step_;
  StepProduct projection_step_;
};

}  // namespace

void RnnBackwardCall::run(Worker& worker) const {
  const Schedule schedule(worker, workspace.batch(), worker.shared_scratch() + scratch.tables);
  for (Index layer = model.spec.layers - 1; layer >= 0; --layer) {
    BackwardLayer(*this, worker, schedule, layer).run();
  }
  schedule.clear_padding(worker, model.kernels, input_gradient, model.spec.input_size);
}

}  // namespace treadle
