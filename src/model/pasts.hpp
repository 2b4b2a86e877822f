// Finds the caches of keys and values among a decoder's inputs and outputs.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

namespace treadle {

/// For each output of a graph that is a cache, the input that is its past.
std::vector<std::optional<std::size_t>> find_pasts(const graph::Graph& graph);

}  // namespace treadle
