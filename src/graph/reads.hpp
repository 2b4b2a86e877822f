#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace treadle::graph {

/// Who reads what in a graph. No run changes that, so it is found once. Nodes go by their numbers.
struct Reads {
  using Nodes = std::vector<std::size_t>;

  explicit Reads(const Graph& graph);

  bool is_read(Value value) const { return !of_value[index_of(value)].empty(); }

  std::vector<Nodes> of_value;
  std::vector<Nodes> of_size;  ///< In an attribute, or in the shape of an output.
  std::vector<bool> of_input;  ///< Whether a node reads it, or it is an output.
};

}  // namespace treadle::graph
