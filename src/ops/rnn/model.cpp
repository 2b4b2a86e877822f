#include <algorithm>
#include <array>
#include <functional>

#include "base/tensor_matrix.hpp"
#include "ops/rnn/operator.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

template <class Void>
std::array<Argument, 5> arguments_of(const BasicRnnWeights<Void>& entry) {
  return {{{"input_weight", entry.input_weight},
           {"hidden_weight", entry.hidden_weight},
           {"projection", entry.projection},
           {"input_bias", entry.input_bias},
           {"hidden_bias", entry.hidden_bias}}};
}

std::array<Dims, 5> shapes_of(const RnnModel& model, Index entry) {
  return {{{model.sums, model.input_size(entry / model.directions)},
           {model.sums, model.width},
           {model.spec.projection_size, model.hidden},
           {model.sums},
           {model.sums}}};
}

void check_untied(const std::array<Argument, 5>& written, const std::array<Argument, 5>& others) {
  for (std::size_t i = 0; i < written.size(); ++i) {
    if (written[i].data == others[i].data) check_no_overlap({written[i]}, {others[i]});
  }
}

/// Runs `check` on each entry, and says which one an error is about.
template <class Check>
void check_entries(const RnnModel& model, std::string_view name, std::size_t count,
                   const Check& check) {
  if (static_cast<Index>(count) != model.entries()) {
    fail(name, " has ", count, " entries, expected ", model.entries(),
         ", one for each direction of each layer");
  }
  for (Index entry = 0; entry < model.entries(); ++entry) {
    try {
      check(entry);
    } catch (const Error& error) {
      fail(name, "[", entry, "]: ", error.what());
    }
  }
}

PackedLayer layer_of(const RnnSpec& spec, Index depth, Index units, Index gates = 1) {
  return PackedLayer(active_kernels(), spec.math, spec.weight_type, depth, units, gates)
      .quantized(std::min(spec.quantize, Quantize::int8));
}

}  // namespace

RnnModel::RnnModel(const RnnSpec& checked_spec)
    : spec(checked_spec),
      kernels(active_kernels()),
      directions(spec.bidirectional ? 2 : 1),
      gates(spec.cell == Cell::lstm  ? 4
            : spec.cell == Cell::gru ? 3
                                     : 1),
      hidden(spec.hidden_size),
      width(projects() ? spec.projection_size : hidden),
      sums(gates * hidden),
      saved(gates == 1 ? hidden : sums + hidden),
      first_input(layer_of(spec, spec.input_size, sums)),
      later_input(layer_of(spec, directions * width, sums)),
      hidden_layer(layer_of(spec, width, hidden, gates)),
      projection(layer_of(spec, hidden, spec.projection_size)),
      fingerprint(std::hash<std::string>()(join(static_cast<int>(spec.cell), " ", spec.input_size,
                                                " ", hidden, " ", spec.projection_size, " ",
                                                spec.layers, " ", directions))) {}

TeamNeeds RnnModel::integer_needs_bound(Index rows, int workers) const {
  TeamNeeds needs{.workers = workers};
  for (const PackedLayer* layer :
       {&first_input, &input_layer(spec.layers - 1), &hidden_layer, &projection}) {
    if (layer->kernel().is_integer()) needs.include(layer->needs_bound(rows, workers));
  }
  return needs;
}

Index RnnModel::entry_offset(Index entry) const {
  const Index in_first_layer = smaller(entry, directions);
  return entry * recurrent_bytes() + in_first_layer * first_input.bytes() +
         (entry - in_first_layer) * later_input.bytes();
}

void RnnModel::check_weights(std::span<const RnnWeights> weights,
                             std::span<const Argument> written) const {
  check_entries(*this, "weights", weights.size(), [&](Index entry) {
    const auto tensors = arguments_of(weights[entry]);
    const auto shapes = shapes_of(*this, entry);
    const std::size_t required = projects() ? 3 : 2;
    for (std::size_t i = 0; i < required; ++i) {
      check_tensor(tensors[i], shapes[i]);
      check_type(tensors[i], spec.weight_type);
    }
    for (std::size_t i = required; i < tensors.size(); ++i) check_optional(tensors[i], shapes[i]);
    check_no_overlap(written, tensors);
  });
}

void RnnModel::check_gradients(std::span<const RnnWeightGradients> gradients,
                               std::span<const RnnWeights> weights,
                               std::span<const Argument> others) const {
  if (gradients.empty()) return;
  check_entries(*this, "weight_gradients", gradients.size(), [&](Index entry) {
    const auto tensors = arguments_of(gradients[entry]);
    const auto shapes = shapes_of(*this, entry);
    for (std::size_t i = 0; i < tensors.size(); ++i) check_optional(tensors[i], shapes[i]);
    check_no_overlap(tensors, arguments_of(weights[entry]));
    // Entries are too many to compare in full, so look only for tensors that two of them tie.
    for (Index other = 0; other < entries(); ++other) {
      if (other == entry) continue;
      check_untied(tensors, arguments_of(gradients[other]));
      check_untied(tensors, arguments_of(weights[other]));
    }
    check_no_overlap(tensors, others);
  });
}

void RnnModel::check_states(const Argument& hidden_state, const Argument& cell_state,
                            const Batch& batch) const {
  check_optional(hidden_state, batch.state_shape(entries(), width));
  if (cell_state.given && spec.cell != Cell::lstm) {
    fail(cell_state.name, " is given, expected none: only an LSTM has a cell state");
  }
  check_optional(cell_state, batch.state_shape(entries(), hidden));
}

double RnnModel::cycles(Index steps, Index rows) const {
  // Reading the weights costs each step about as much as one more row, and a cell as a depth of 24.
  const Index depth = spec.input_size + (spec.layers - 1) * directions * width +
                      spec.layers * (width + spec.projection_size / gates + 24);
  // The first few microseconds do not repay a fork and the meetings of a layer.
  constexpr double unshared = 32000;
  return -unshared + double(rows + steps) * double(directions * sums) * double(depth) / 16;
}

CellProducts RnnModel::plain_products(Index layer, const RnnWeights& weights) const {
  const auto rows = [](const ConstTensorView& tensor) { return as_rows({"", tensor}); };
  return {
      plain_product(spec.math, input_size(layer), sums, rows(weights.input_weight),
                    rows(weights.input_bias)),
      plain_product(spec.math, width, sums, rows(weights.hidden_weight), rows(weights.hidden_bias)),
      plain_product(spec.math, hidden, spec.projection_size, rows(weights.projection))};
}

void RnnModel::pack_recurrent(Worker& worker, std::byte* data, const RnnWeights& weights) const {
  const CellProducts plain = plain_products(0, weights);
  hidden_layer.pack(worker, data, plain.hidden);
  projection.pack(worker, data + hidden_layer.bytes(), plain.projection);
}

void RnnModel::use_packed_recurrent(std::byte* data, CellProducts& products) const {
  products.hidden = hidden_layer.product(data);
  products.projection = projection.product(data + hidden_layer.bytes());
}

}  // namespace treadle
