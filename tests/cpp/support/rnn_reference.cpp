#include "support/rnn_reference.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/types.hpp"
#include "support/reference.hpp"

namespace treadle::test {
namespace {

double logistic(double x) { return activate(Activation::sigmoid(), x); }

void add_at(Values& total, Index offset, const Values& terms) {
  for (Index i = 0; i < std::ssize(terms); ++i) total[offset + i] += terms[i];
}

}  // namespace

Values rows_of(const Values& values, Index size, Index row, Index count) {
  if (values.empty()) return Values(count * size);
  return {values.begin() + row * size, values.begin() + (row + count) * size};
}

RnnSizes::RnnSizes(const RnnSpec& spec)
    : directions(spec.bidirectional ? 2 : 1),
      entries(spec.layers * directions),
      hidden(spec.hidden_size),
      width(spec.projection_size > 0 ? spec.projection_size : hidden),
      sums(hidden * std::array{4, 3, 1, 1}[static_cast<int>(spec.cell)]),
      features(directions * width) {}

RnnReference::RnnReference(const RnnSpec& spec, Index rows, Places places,
                           RnnEntries<Values> weights, std::vector<Values> masks)
    : spec_(spec),
      sizes_(spec),
      rows_(rows),
      places_(std::move(places)),
      weights_(std::move(weights)),
      masks_(std::move(masks)) {}

void RnnReference::apply_mask(Index layer, Values& values) const {
  if (layer >= std::ssize(masks_)) return;
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= masks_[layer][i];
}

Values RnnReference::factors(const Values& values) const {
  return rounding_of(spec_.math) == DataType::f32 ? values
                                                  : rounded(values, rounding_of(spec_.math));
}

Values RnnReference::affine(const Values& weight, const Values& bias, const Values& input,
                            Index outputs) const {
  const Values x = factors(input);
  Values sums = bias;
  sums.resize(outputs);
  for (Index o = 0, size = std::ssize(x); o < outputs; ++o) {
    double sum = 0;
    for (Index i = 0; i < size; ++i) sum += weight[o * size + i] * x[i];
    sums[o] += sum;
  }
  return sums;
}

Values RnnReference::undo_affine(const Values& weight, const Values& input, const Values& gradient,
                                 Values& weight_gradient, Values& bias_gradient) const {
  const Values x = factors(input);
  const Values terms = factors(gradient);
  const Index outputs = std::ssize(gradient);
  const Index size = std::ssize(x);
  for (Index o = 0; o < outputs; ++o) {
    for (Index i = 0; i < size; ++i) weight_gradient[o * size + i] += terms[o] * x[i];
  }
  bias_gradient.resize(outputs);
  add_at(bias_gradient, 0, gradient);
  return multiply(terms, weight, 1, outputs, size);
}

Values RnnReference::run_step(Index entry, Step& step) {
  const auto& w = weights_[entry];
  const Index n = sizes_.hidden;
  const Values x = affine(w[input_weight], w[input_bias], step.input, sizes_.sums);
  step.hidden_sums = affine(w[hidden_weight], w[hidden_bias], step.previous_hidden, sizes_.sums);
  step.gates.resize(sizes_.sums);
  step.cell.resize(n);
  step.unprojected.resize(n);
  for (Index u = 0; u < n; ++u) {
    const auto sum = [&](Index k) { return x[k * n + u] + step.hidden_sums[k * n + u]; };
    const auto gate = [&](Index k) -> double& { return step.gates[k * n + u]; };
    double& h = step.unprojected[u];
    if (spec_.cell == Cell::lstm) {
      for (const Index k : {0, 1, 3}) gate(k) = logistic(sum(k));
      gate(2) = std::tanh(sum(2));
      step.cell[u] = gate(1) * step.previous_cell[u] + gate(0) * gate(2);
      h = gate(3) * std::tanh(step.cell[u]);
    } else if (spec_.cell == Cell::gru) {
      for (const Index k : {0, 1}) gate(k) = logistic(sum(k));
      gate(2) = std::tanh(x[2 * n + u] + gate(0) * step.hidden_sums[2 * n + u]);
      h = (1 - gate(1)) * gate(2) + gate(1) * step.previous_hidden[u];
    } else if (spec_.cell == Cell::tanh) {
      h = std::tanh(sum(0));
    } else {
      h = activate(Activation::relu(), sum(0));
      if (sum(0) != 0) nearest_kink_ = std::min(nearest_kink_, std::abs(sum(0)));
    }
  }
  if (spec_.projection_size == 0) return step.unprojected;
  return affine(w[projection], {}, step.unprojected, sizes_.width);
}

Values RnnReference::undo_step(Index entry, const Step& step, Values& hidden, Values& cell,
                               std::array<Values, 5>& gradients) const {
  const auto& w = weights_[entry];
  const Index n = sizes_.hidden;
  if (spec_.projection_size > 0) {
    Values no_bias;
    hidden = undo_affine(w[projection], step.unprojected, hidden, gradients[projection], no_bias);
  }
  Values of_sums(sizes_.sums);
  Values kept(sizes_.width);
  for (Index u = 0; u < n; ++u) {
    const auto gate = [&](Index k) { return step.gates[k * n + u]; };
    const auto sum = [&](Index k) -> double& { return of_sums[k * n + u]; };
    const auto logistic_slope = [&](Index k) { return gate(k) * (1 - gate(k)); };
    const double h = step.unprojected[u];
    if (spec_.cell == Cell::lstm) {
      const double squashed = std::tanh(step.cell[u]);
      const double c = cell[u] + hidden[u] * gate(3) * (1 - squashed * squashed);
      sum(0) = c * gate(2) * logistic_slope(0);
      sum(1) = c * step.previous_cell[u] * logistic_slope(1);
      sum(2) = c * gate(0) * (1 - gate(2) * gate(2));
      sum(3) = hidden[u] * squashed * logistic_slope(3);
      cell[u] = c * gate(1);
    } else if (spec_.cell == Cell::gru) {
      sum(2) = hidden[u] * (1 - gate(1)) * (1 - gate(2) * gate(2));
      sum(1) = hidden[u] * (step.previous_hidden[u] - gate(2)) * logistic_slope(1);
      sum(0) = sum(2) * step.hidden_sums[2 * n + u] * logistic_slope(0);
      kept[u] = hidden[u] * gate(1);
    } else if (spec_.cell == Cell::tanh) {
      sum(0) = hidden[u] * (1 - h * h);
    } else {
      sum(0) = h > 0 ? hidden[u] : 0;
    }
  }
  Values input = undo_affine(w[input_weight], step.input, of_sums, gradients[input_weight],
                             gradients[input_bias]);
  for (Index u = 0; spec_.cell == Cell::gru && u < n; ++u) of_sums[2 * n + u] *= step.gates[u];
  hidden = undo_affine(w[hidden_weight], step.previous_hidden, of_sums, gradients[hidden_weight],
                       gradients[hidden_bias]);
  add_at(hidden, 0, kept);
  return input;
}

RnnSide<Values> RnnReference::forward(RnnSide<Values> given) {
  const auto [directions, entries, n, width, sums, features] = sizes_;
  const Index batch = std::ssize(places_);
  Values final_hidden(entries * batch * width);
  Values final_cell(entries * batch * n);
  steps_.assign(entries * batch, {});
  for (Index layer = 0; layer < spec_.layers; ++layer) {
    const Index size = layer == 0 ? spec_.input_size : features;
    Values output(rows_ * features);
    for (Index i = 0; i < directions * batch; ++i) {
      const Index state = layer * directions * batch + i;
      Values hidden = rows_of(given[1], width, state);
      Values cell = rows_of(given[2], n, state);
      std::vector<Index> order = places_[i % batch];
      if (i >= batch) std::ranges::reverse(order);
      for (const Index row : order) {
        Step step{row, rows_of(given[0], size, row), hidden, cell};
        hidden = run_step(state / batch, step);
        cell = step.cell;
        add_at(output, row * features + i / batch * width, hidden);
        steps_[state].push_back(std::move(step));
      }
      add_at(final_hidden, state * width, hidden);
      add_at(final_cell, state * n, cell);
    }
    apply_mask(layer, output);
    given[0] = std::move(output);
  }
  return {given[0], final_hidden, final_cell};
}

RnnSide<Values> RnnReference::backward(RnnSide<Values> given,
                                       RnnEntries<Values>& weight_gradients) const {
  const auto [directions, entries, n, width, sums, features] = sizes_;
  const Index batch = std::ssize(places_);
  weight_gradients.resize(entries);
  for (Index entry = 0; entry < entries; ++entry) {
    for (const RnnPart part : {input_weight, hidden_weight, projection}) {
      weight_gradients[entry][part].resize(weights_[entry][part].size());
    }
    for (const RnnPart part : {input_bias, hidden_bias}) weight_gradients[entry][part].resize(sums);
  }
  Values initial_hidden(entries * batch * width);
  Values initial_cell(entries * batch * n);
  for (Index layer = spec_.layers - 1; layer >= 0; --layer) {
    const Index size = layer == 0 ? spec_.input_size : features;
    Values input(rows_ * size);
    apply_mask(layer, given[0]);
    for (Index i = 0; i < directions * batch; ++i) {
      const Index state = layer * directions * batch + i;
      const Index entry = state / batch;
      Values hidden = rows_of(given[1], width, state);
      Values cell = rows_of(given[2], n, state);
      for (auto step = steps_[state].rbegin(); step != steps_[state].rend(); ++step) {
        add_at(hidden, 0, rows_of(given[0], width, step->row * directions + i / batch));
        add_at(input, step->row * size,
               undo_step(entry, *step, hidden, cell, weight_gradients[entry]));
      }
      add_at(initial_hidden, state * width, hidden);
      add_at(initial_cell, state * n, cell);
    }
    given[0] = std::move(input);
  }
  return {given[0], initial_hidden, initial_cell};
}

}  // namespace treadle::test
