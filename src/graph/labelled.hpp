#pragma once

#include "base/fail.hpp"
#include "graph/definition.hpp"

namespace treadle::graph {

/// Calls `work`, and names the node in any Error that it throws.
template <class Work>
auto labelled(const Node& node, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.what(), " (in ", definition_of(node).name, node.label.empty() ? "" : " ", node.label,
         ")");
  }
}

}  // namespace treadle::graph
