#include "model/caches.hpp"

#include <algorithm>

#include "base/checks.hpp"
#include "base/memory.hpp"
#include "graph/definition.hpp"
#include "graph/reads.hpp"
#include "graph/strides.hpp"

namespace treadle {
namespace {

/// Whether it is the keys or the values of attention, which may be spelled out.
bool is_attended_to(const graph::Graph& graph, const graph::Reads& reads, graph::Value value,
                    int depth = 8) {
  return depth > 0 && std::ranges::any_of(reads.of_value[index_of(value)], [&](std::size_t number) {
           const graph::Node& node = graph.nodes[number];
           if (node.is<AttentionSpec>() || node.is<MatmulSpec>()) return node.inputs[0] != value;
           const bool passes_on = definition_of(node).view != nullptr || node.is<ChainSpec>();
           return passes_on && is_attended_to(graph, reads, node.output(), depth - 1);
         });
}

}  // namespace

std::vector<std::optional<std::size_t>> find_pasts(const graph::Graph& graph) {
  std::vector<std::optional<std::size_t>> pasts(graph.outputs.size());
  const graph::Reads reads(graph);
  for (const graph::Node& node : graph.nodes) {
    // Along the positions of [batch, heads, positions, size].
    if (!node.is<ConcatSpec>() || node.as<ConcatSpec>().axis != 2) continue;
    const auto output = std::ranges::find(graph.outputs, node.output());
    const auto input = std::ranges::find(graph.inputs, node.inputs[0], &graph::Graph::Input::value);
    if (output != graph.outputs.end() && input != graph.inputs.end() &&
        graph[*output].shape.size() == 4 && is_attended_to(graph, reads, *output)) {
      pasts[output - graph.outputs.begin()] = input - graph.inputs.begin();
    }
  }
  return pasts;
}

Dims with_spare_positions(Dims shape) {
  constexpr Index least_spare = 64;
  shape[2] += shape[2] / 4 + least_spare;
  return shape;
}

struct Caches::Memory {
  std::vector<std::byte> bytes;
  TensorView filled;
  Index capacity;
};

std::shared_ptr<Caches::Memory> Caches::find(const void* data) {
  const auto found = by_address_.find(data);
  return found == by_address_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<const void> Caches::memory_of(const ConstTensorView& view) {
  const std::scoped_lock lock(mutex_);
  return find(view.data);
}

std::shared_ptr<const void> Caches::grow(const ConstTensorView& past, TensorView& present) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Memory> memory = find(past.data);
  if (!memory || memory->capacity < present.shape[2] || memory->filled.type != present.type ||
      memory->filled.shape != past.shape ||
      !graph::are_equivalent(past.shape, past.strides, memory->filled.strides)) {
    const Dims room = with_spare_positions(present.shape);
    memory = std::make_shared<Memory>();
    memory->bytes.resize(checked_elements("a cache", room) * element_bytes(present.type) +
                         cache_line_bytes);
    memory->filled = {align_to_line(memory->bytes.data()), present.type, {}, dense_strides(room)};
    memory->capacity = room[2];
    if (by_address_.size() > 2 * swept_count_) {
      std::erase_if(by_address_, [](const auto& entry) { return entry.second.expired(); });
      swept_count_ = by_address_.size();
    }
    by_address_[memory->filled.data] = memory;
  }
  memory->filled.shape = present.shape;
  present = memory->filled;
  return memory;
}

}  // namespace treadle
