#pragma once

#include "graph/passes/rewriter.hpp"

namespace treadle::graph {

/// The IntegerLayer that makes `value` for one reader, or null. A product may be behind a reshape.
const Node* single_use_integer_layer(const Rewriter& rewriter, Value value);

}  // namespace treadle::graph
