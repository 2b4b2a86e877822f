// A recurrent layer's weights come as one flat list, in PyTorch's order. Each direction of each
// layer has a group: the input and hidden weights, then both biases or none, then any projection.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "array.hpp"
#include "treadle/rnn.hpp"

namespace treadle::python {

/// The cell's name, the size of a group, and whether there are two directions.
using RnnLayout = std::tuple<std::string_view, std::size_t, bool>;

struct NamedCell {
  std::string_view name;
  Cell cell;
  Index gates;
};

NamedCell parse_cell(std::string_view name);

class RnnWeightArrays {
 public:
  RnnWeightArrays(nb::handle weights, const RnnLayout& layout);

  /// The sizes are those of the first group. The operator checks the other weights against them.
  RnnSpec spec(Math math, DataType output_type) const;

  std::span<const Array> arrays() const { return arrays_; }
  std::span<const RnnWeights> views() const { return views_; }

  /// Views of a list that has one array for each weight.
  template <class Void>
  std::vector<BasicRnnWeights<Void>> grouped(std::span<const Array> flat) const {
    std::vector<BasicRnnWeights<Void>> groups(flat.size() / group_size_);
    for (BasicRnnWeights<Void>& group : groups) {
      group.input_weight = flat[0].view();
      group.hidden_weight = flat[1].view();
      if (group_size_ >= 4) {
        group.input_bias = flat[2].view();
        group.hidden_bias = flat[3].view();
      }
      if (group_size_ % 2 == 1) group.projection = flat[group_size_ - 1].view();
      flat = flat.subspan(group_size_);
    }
    return groups;
  }

 private:
  NamedCell cell_;
  std::size_t group_size_;
  std::size_t directions_;
  std::vector<Array> arrays_;
  std::vector<RnnWeights> views_;
};

}  // namespace treadle::python
