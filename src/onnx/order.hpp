#pragma once

#include <vector>

#include "onnx/proto.hpp"

namespace treadle::onnx {

/// A graph's nodes, each after those that it reads from. ONNX asks for that order, but some tools
/// write another. Throws Error on a cycle.
std::vector<const proto::Node*> topological_order(const proto::Graph& graph);

}  // namespace treadle::onnx
