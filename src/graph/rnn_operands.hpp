// The inputs of an RnnOp: the sequence, two states, and then the weights of each entry.
#pragma once

#include <span>
#include <vector>

#include "treadle/rnn.hpp"

namespace treadle::graph {

inline constexpr std::size_t first_rnn_weight = 3;
inline constexpr std::size_t weights_per_entry = 5;

inline std::size_t rnn_weight_count(const RnnSpec& spec) {
  return weights_per_entry * spec.layers * (spec.bidirectional ? 2 : 1);
}

inline std::vector<RnnWeights> rnn_weights(std::span<const ConstTensorView> tensors) {
  std::vector<RnnWeights> entries;
  for (; tensors.size() >= weights_per_entry; tensors = tensors.subspan(weights_per_entry)) {
    entries.push_back({tensors[0], tensors[1], tensors[2], tensors[3], tensors[4]});
  }
  return entries;
}

}  // namespace treadle::graph
