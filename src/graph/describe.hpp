#pragma once

#include <string>

#include "graph/graph.hpp"

namespace treadle::graph {

/// What a step does, with all that was fused into it: "conv + batch_norm + residual + relu".
std::string describe(const Graph& graph, const Node& node);

}  // namespace treadle::graph
