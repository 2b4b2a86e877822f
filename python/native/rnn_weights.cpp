#include "rnn_weights.hpp"

#include <array>

#include "base/fail.hpp"

namespace treadle::python {

NamedCell parse_cell(std::string_view name) {
  constexpr auto cells = std::to_array<NamedCell>({{"lstm", Cell::lstm, 4},
                                                   {"gru", Cell::gru, 3},
                                                   {"tanh", Cell::tanh, 1},
                                                   {"relu", Cell::relu, 1}});
  for (const NamedCell& cell : cells) {
    if (cell.name == name) return cell;
  }
  fail("cell is '", name, "', expected 'lstm', 'gru', 'tanh' or 'relu'");
}

RnnWeightArrays::RnnWeightArrays(nb::handle weights, const RnnLayout& layout)
    : cell_(parse_cell(std::get<0>(layout))),
      group_size_(std::get<1>(layout)),
      directions_(std::get<2>(layout) ? 2 : 1) {
  if (group_size_ < 2 || group_size_ > 5) {
    fail("weights has groups of ", group_size_, " arrays, expected 2 to 5");
  }
  const std::size_t count = nb::len(weights);
  if (count == 0 || count % (group_size_ * directions_) != 0) {
    fail("weights has ", count, " arrays, expected ", group_size_ * directions_, " for each layer");
  }
  arrays_.reserve(count);
  for (const nb::handle weight : weights) arrays_.push_back(Array::input(weight, "a weight"));
  views_ = grouped<const void>(arrays_);
}

RnnSpec RnnWeightArrays::spec(Math math, DataType output_type) const {
  const RnnWeights& first = views_.front();
  const Dims& shape = first.input_weight.shape;
  if (shape.rank() != 2) {
    fail("weights[0]: input_weight has ", shape.rank(),
         " axes, expected 2: [gates * hidden_size, input_size]");
  }
  return {.cell = cell_.cell,
          .input_size = shape[1],
          .hidden_size = shape[0] / cell_.gates,
          .projection_size = first.projection.given() ? first.projection.shape[0] : 0,
          .layers = static_cast<Index>(views_.size() / directions_),
          .bidirectional = directions_ == 2,
          .weight_type = first.input_weight.type,
          .math = math,
          .output_type = output_type};
}

}  // namespace treadle::python
