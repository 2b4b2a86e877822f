// What PyTorch has too runs on the recurrent operator. Peepholes, clipping, other activations,
// lengths and ONNX's default GRU are spelled out step by step, anew for each number of steps.
#include <algorithm>

#include "onnx/limits.hpp"
#include "onnx/operators/products.hpp"
#include "onnx/operators/quantization.hpp"

namespace treadle::onnx {
namespace {

/// The tensors of one direction, or the results of one or both.
struct States {
  Expr sequence;  ///< [steps, batch, directions, hidden]
  Expr hidden;    ///< [directions, batch, hidden]
  Expr cell;
};

class Recurrence {
 public:
  Recurrence(const Call& c, Cell cell)
      : c_(c),
        cell_(cell),
        gates_(cell == Cell::lstm  ? 4
               : cell == Cell::gru ? 3
                                   : 1),
        direction_(c.string("direction", "forward")),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        hidden_(c[2].size(2).fixed()),
        input_(steps_first(c[0])),
        activations_(c.strings("activations")) {
    std::vector<std::string> defaults =
        cell == Cell::lstm  ? std::vector<std::string>{"Sigmoid", "Tanh", "Tanh"}
        : cell == Cell::gru ? std::vector<std::string>{"Sigmoid", "Tanh"}
                            : std::vector<std::string>{"Tanh"};
    per_direction_ = std::ssize(defaults);
    if (directions_ == 2) std::ranges::copy(std::vector(defaults), std::back_inserter(defaults));
    if (activations_.empty()) activations_ = defaults;
    if (activations_.size() < defaults.size())
      refuse("there are ", activations_.size(), " activations, expected ", defaults.size());
    activations_.resize(defaults.size());
    if (gates_ == 1 && std::ranges::count(activations_, "Relu") == directions_) cell_ = Cell::relu;
    fits_operator_ = (activations_ == defaults || cell_ == Cell::relu) && is_float(input_.type()) &&
                     !c.has("clip") && !c.optional(4) && !c.optional(7) &&
                     (cell != Cell::gru || c.integer("linear_before_reset", 0) != 0);
  }

  States run() const {
    if (fits_operator_) return by_operator();
    if (directions_ == 1) return by_steps(0, direction_ == "reverse");
    const States forward = by_steps(0, false);
    const States backward = by_steps(1, true);
    return {concat({forward.sequence, backward.sequence}, 2),
            concat({forward.hidden, backward.hidden}, 0),
            forward.cell ? concat({forward.cell, backward.cell}, 0) : Expr()};
  }

  /// It also undoes that.
  Expr steps_first(const Expr& x) const {
    return x && c_.integer("layout", 0) != 0 ? move_axis(x, 0, 1) : x;
  }

 private:
  /// `half` is 0 for the input's and 1 for the state's.
  Expr bias(Index direction, Index half) const {
    return c_.optional(3)
               ? slice(pick(c_[3], 0, direction), 0, half * gates_ * hidden_, gates_ * hidden_)
               : Expr();
  }

  Expr in_pytorchs_order(const Expr& x) const {
    if (!x || gates_ == 1) return x;
    const std::vector<double> order =
        gates_ == 4 ? std::vector<double>{0, 2, 3, 1} : std::vector<double>{1, 0, 2};
    return reshape(take(reshape(x, {gates_, product(x.shape()) / gates_}),
                        c_.builder().constant(DataType::s64, {gates_}, order), 0),
                   x.shape());
  }

  States by_operator() const {
    const bool reverses = direction_ == "reverse";
    Exprs inputs{reverses ? flip(input_, 0) : input_, steps_first(c_.optional(5)),
                 steps_first(c_.optional(6))};
    for (Index direction = 0; direction < directions_; ++direction) {
      for (const Expr& weight : {pick(c_[1], 0, direction), pick(c_[2], 0, direction),
                                 bias(direction, 0), bias(direction, 1), Expr()}) {
        inputs.push_back(in_pytorchs_order(weight));
      }
    }
    const RnnOp op{{.cell = cell_,
                    .input_size = c_[1].size(2).fixed(),
                    .hidden_size = hidden_,
                    .bidirectional = directions_ == 2,
                    .math = c_.math(input_.type()),
                    .quantize = c_.options().quantize}};
    Exprs results = c_.builder().add_all(op, inputs);
    results.resize(3);
    const Expr sequence =
        reshape(results[0], {input_.size(0), input_.size(1), directions_, hidden_});
    return {reverses ? flip(sequence, 0) : sequence, results[1], results[2]};
  }

  Expr activated(const Expr& x, Index direction, Index which, bool clips = true) const {
    const std::string& name = activations_[direction * per_direction_ + which];
    const Expr clipped = clips && c_.has("clip")
                             ? activate(x, Activation::clamp(-c_.real("clip"), c_.real("clip")))
                             : x;
    return activate(clipped, name == "Sigmoid" ? Activation::sigmoid()
                             : name == "Tanh"  ? Activation::tanh()
                                               : Activation::relu());
  }

  /// `sums` are the input's share of one step. The states are [batch, hidden].
  States step(const Expr& sums, const States& old, Index direction) const {
    const auto gate = [&](const Expr& all, Index which) {
      return all ? slice(all, -1, which * hidden_, hidden_) : all;
    };
    const Expr weight = transpose(pick(c_[2], 0, direction));
    const Expr own = matmul(c_, old.hidden, weight, bias(direction, 1));
    const Expr all = sums + own;
    if (gates_ == 1) return {{}, activated(all, direction, 0), {}};
    if (cell_ == Cell::gru) {
      const Expr update = activated(gate(all, 0), direction, 0);
      const Expr reset = activated(gate(all, 1), direction, 0);
      const Expr reset_hidden =
          c_.integer("linear_before_reset", 0) != 0
              ? reset * gate(own, 2)
              : matmul(c_, reset * old.hidden, gate(weight, 2), gate(bias(direction, 1), 2));
      const Expr candidate = activated(gate(sums, 2) + reset_hidden, direction, 1);
      return {{}, (number_like(update, 1) - update) * candidate + update * old.hidden, {}};
    }
    const auto peephole_gate = [&](Index which, const Expr& cell) {
      const Expr sum_of_gate = gate(all, which);
      return activated(c_.optional(7) ? sum_of_gate + gate(pick(c_[7], 0, direction), which) * cell
                                      : sum_of_gate,
                       direction, 0);
    };
    const Expr cell = peephole_gate(2, old.cell) * old.cell +
                      peephole_gate(0, old.cell) * activated(gate(all, 3), direction, 1);
    return {{}, peephole_gate(1, cell) * activated(cell, direction, 2, false), cell};
  }

  States by_steps(Index direction, bool reverses) const {
    constexpr Index nodes_per_step = 32;
    const Index steps = input_.size(0).fixed();
    if (steps < 1 || steps > most_nodes / nodes_per_step)
      fail("there are ", steps, " steps, expected 1 to ", most_nodes / nodes_per_step,
           " for this kind");
    const auto initial = [&](std::size_t index) {
      return c_.optional(index) ? pick(steps_first(c_[index]), 0, direction)
                                : filled_like(input_, {input_.size(1), hidden_}, 0);
    };
    const Expr sums = matmul(c_, input_, transpose(pick(c_[1], 0, direction)), bias(direction, 0));
    States states{{}, initial(5), cell_ == Cell::lstm ? initial(6) : Expr()};
    Exprs outputs(steps);
    for (Index i = 0; i < steps; ++i) {
      const Index at = reverses ? steps - 1 - i : i;
      const States next = step(pick(sums, 0, at), states, direction);
      const Expr is_inside =
          c_.optional(4) ? number(c_.builder(), at) < unsqueeze(c_[4], 1) : Expr();
      const auto within_length = [&](const Expr& x, const Expr& otherwise) {
        return x && is_inside ? where(is_inside, x, otherwise) : x;
      };
      outputs[at] = unsqueeze(within_length(next.hidden, number_like(input_, 0)), 0);
      states = {
          {}, within_length(next.hidden, states.hidden), within_length(next.cell, states.cell)};
    }
    return {unsqueeze(concat(outputs, 0), 2), unsqueeze(states.hidden, 0),
            states.cell ? unsqueeze(states.cell, 0) : Expr()};
  }

  const Call& c_;
  Cell cell_;
  Index gates_;
  std::string_view direction_;
  Index directions_;
  Index hidden_;
  Expr input_;
  std::vector<std::string> activations_;
  Index per_direction_ = 0;
  bool fits_operator_ = false;
};

template <Cell TheCell>
Expr recurrent(Call& c) {
  const Recurrence recurrence(c, TheCell);
  const States results = recurrence.run();
  c.set(1, recurrence.steps_first(results.hidden));
  c.set(2, recurrence.steps_first(results.cell));
  return c.integer("layout", 0) != 0 ? move_axis(results.sequence, 0, 1)
                                     : move_axis(results.sequence, 1, 2);
}

/// Its weights are transposed bytes. They are widened once, and the activations stay f32.
Expr quantized_lstm(Call& c) {
  const auto weight = [&](std::size_t index, std::size_t scale) {
    const auto per_row = [](const Expr& x) {
      return unsqueeze(x.rank() == 1 ? unsqueeze(x, 1) : x, 2);
    };
    return dequantize({transpose(c[index]), per_row(c[scale]), per_row(c[scale + 1])});
  };
  Call in_float = c.on({c[0], weight(1, 8), weight(2, 10), c.optional(3), c.optional(4),
                        c.optional(5), c.optional(6), c.optional(7)});
  const Expr sequence = recurrent<Cell::lstm>(in_float);
  for (std::size_t index = 1; index < c.output_count(); ++index)
    c.set(index, in_float.outputs()[index]);
  return sequence;
}

constexpr Operator recurrent_table[] = {
    {"com.microsoft.DynamicQuantizeLSTM", quantized_lstm,
     "activation_alpha activation_beta activations=Sigmoid|Tanh|Relu clip "
     "direction=forward|reverse|bidirectional hidden_size input_forget=0"},
    {"LSTM", recurrent<Cell::lstm>,
     "activation_alpha activation_beta activations=Sigmoid|Tanh|Relu clip "
     "direction=forward|reverse|bidirectional hidden_size input_forget=0 layout"},
    {"GRU", recurrent<Cell::gru>,
     "activation_alpha activation_beta activations=Sigmoid|Tanh|Relu clip "
     "direction=forward|reverse|bidirectional hidden_size layout linear_before_reset"},
    {"RNN", recurrent<Cell::tanh>,
     "activation_alpha activation_beta activations=Sigmoid|Tanh|Relu clip "
     "direction=forward|reverse|bidirectional hidden_size layout"},
};

}  // namespace

Operators recurrent_operators() { return recurrent_table; }

}  // namespace treadle::onnx
