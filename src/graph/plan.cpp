#include "graph/plan.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/checks.hpp"
#include "graph/labelled.hpp"
#include "graph/strides.hpp"

namespace treadle::graph {
namespace {

void check_count(std::string_view name, std::size_t count, std::size_t expected) {
  if (count != expected) fail(name, " has ", count, " entries, expected ", expected);
}

/// The elements that a view names, counting those that it repeats once.
Index distinct_elements(const TensorView& view) {
  Index elements = 1;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.strides[axis] != 0 || view.shape[axis] == 0) elements *= view.shape[axis];
  }
  return elements;
}

/// A small result, such as the mask of a decoder's step, can grow for a while in one plan.
Index with_room_to_grow(Index bytes) {
  constexpr Index largest_small = 256 * kib;
  constexpr Index least_unit = 256;
  if (bytes > largest_small) return bytes;
  return round_up(bytes,
                  larger(least_unit, static_cast<Index>(std::bit_floor(std::size_t(bytes))) / 8));
}

}  // namespace

Plan::Plan(const Graph& graph, const Reads& reads, const Arguments& arguments)
    : graph_(graph),
      reads_(reads),
      sizes_(graph.sizes.evaluate(arguments.symbols)),
      places_(graph.values.size()) {
  check_count("inputs", arguments.inputs.size(), graph.inputs.size());
  check_count("packed", arguments.packed.size(), graph.recipes.size());
  check_count("outputs", arguments.outputs.size(), graph.outputs.size());
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    if (reads.of_input[i]) place_outside(graph.inputs[i].value, "an input", arguments.inputs[i]);
  }
  for (const Node& node : graph.nodes) {
    labelled(node, [&] {
      if (const std::optional<Place> view = place_of_view(node)) {
        place_of(node.output()) = *view;
      } else {
        place_results(node, arguments);
      }
    });
  }
  place_outputs(arguments);
  overwrite_residuals();
  arena_bytes_ = place_in_arena(lifetimes_);
}

TensorView Plan::view(Value value, std::byte* arena) const {
  if (value == absent) return {};
  const Place& place = places_[index_of(value)];
  std::byte* start =
      buffers_[place.buffer].outside.value_or(arena + lifetimes_[aliases_[place.buffer]].offset);
  TensorView view = place.view;
  view.data = start + place.offset * element_bytes(view.type);
  return view;
}

void Plan::place_outside(Value value, std::string_view name, const ConstTensorView& tensor) {
  const Argument argument(name, tensor);
  check_tensor(argument, sizes_[graph_[value].shape], graph_[value].type);
  place_of(value) = {{nullptr, tensor.type, tensor.shape, tensor.strides}, buffers_.size()};
  buffers_.push_back({argument.data});
  lifetimes_.emplace_back();
}

std::optional<Plan::Place> Plan::place_of_view(const Node& node) {
  if (definition_of(node).view == nullptr) return std::nullopt;
  const Tensor& result = graph_[node.output()];
  const Place& source = place_of(node.inputs[0]);
  if (result.type != source.view.type) fail("a view cannot change the type");
  const Dims shape = sizes_[result.shape];
  checked_elements("a view", shape);
  const std::optional<View> view = definition_of(node).view(node, source.view, shape, sizes_);
  if (!view) return std::nullopt;
  return Place{
      {nullptr, result.type, shape, view->strides}, source.buffer, source.offset + view->offset};
}

void Plan::place_results(const Node& node, const Arguments& arguments) {
  const std::size_t step = steps_.size();
  steps_.push_back(&node);
  for (const Value input : node.inputs) {
    if (input != absent) lifetimes_[place_of(input).buffer].last_step = step;
  }
  for (const Value result : node.outputs) {
    if (result == absent) continue;
    // The caller's layout may be a poor one to read, but a growing cache is not worth copying
    // twice.
    const auto output = std::ranges::find(graph_.outputs, result);
    const bool must_be_dense =
        node.is<Reshape>() || (node.is<NormSpec>() && node.outputs.size() > 1);
    if (output != graph_.outputs.end() && !must_be_dense &&
        (!reads_.is_read(result) || definition_of(node).continues_input)) {
      const std::size_t number = output - graph_.outputs.begin();
      place_outside(result, "an output", arguments.outputs[number]);
      buffers_.back().producer = &node;
      buffers_.back().output = number;
      buffers_.back().has_caller_strides = true;
      continue;
    }
    const DataType type = graph_[result].type;
    const Dims shape = sizes_[graph_[result].shape];
    const Index elements = checked_elements("a result", shape);
    place_of(result) = {{nullptr, type, shape, preferred_strides(node, shape)}, buffers_.size()};
    buffers_.push_back({.elements = elements, .producer = &node});
    lifetimes_.push_back({with_room_to_grow(elements * element_bytes(type)), step, step});
  }
}

Dims Plan::preferred_strides(const Node& node, const Dims& shape) {
  const ResultLayout layout = definition_of(node).layout;
  if (layout == ResultLayout::channels_last) return channels_last_strides(shape);
  if (layout == ResultLayout::interleaved_heads && shape.rank() == 4) {
    const Dims strides = dense_strides({shape[0], shape[2], shape[1], shape[3]});
    return {strides[0], strides[2], strides[1], strides[3]};
  }
  if (layout != ResultLayout::as_inputs) return dense_strides(shape);
  // As its largest input, and rather as one whose layout was chosen here.
  const Place* reference = nullptr;
  const auto merit = [&](const Place& place) {
    return std::pair(distinct_elements(place.view), !buffers_[place.buffer].outside);
  };
  for (const Value input : node.inputs) {
    if (input == absent) continue;
    const Place& place = place_of(input);
    const bool is_better = reference == nullptr || merit(place) > merit(*reference);
    if (place.view.shape.rank() == shape.rank() && is_better) reference = &place;
  }
  return reference != nullptr ? strides_like(shape, reference->view) : dense_strides(shape);
}

void Plan::place_outputs(const Arguments& arguments) {
  for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
    const Argument output("an output", arguments.outputs[i]);
    const Place& place = place_of(graph_.outputs[i]);
    check_tensor(output, place.view.shape, place.view.type);
    check_no_overlap({output}, {});
    Buffer& buffer = buffers_[place.buffer];
    if (!buffer.outside && fills_buffer_as(place, output.strides)) {
      buffer.outside = output.data;
      buffer.output = i;
      lifetimes_[place.buffer].bytes = 0;
    }
    if (buffer.output == i) continue;
    copied_outputs_.push_back(i);
    lifetimes_[place.buffer].last_step = steps_.size();
  }
}

bool Plan::fills_buffer_as(const Place& place, const Dims& strides) const {
  return place.offset == 0 && are_equivalent(place.view.shape, strides, place.view.strides) &&
         buffers_[place.buffer].elements == distinct_elements(place.view);
}

/// A layer writes over a residual that nothing reads later, since those lines are in the cache.
void Plan::overwrite_residuals() {
  aliases_.resize(buffers_.size());
  std::iota(aliases_.begin(), aliases_.end(), 0);
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    const Node& node = *steps_[step];
    if (!definition_of(node).may_overwrite_residual || node.input(slot::residual) == absent)
      continue;
    const Place& residual = place_of(node.input(slot::residual));
    const Place& output = place_of(node.output());
    const std::size_t alias = aliases_[residual.buffer];
    const auto is_there = [&](Value v) {
      return v != absent && aliases_[place_of(v).buffer] == alias;
    };
    Lifetime& lifetime = lifetimes_[output.buffer];
    if (lifetime.bytes == 0 || buffers_[alias].outside ||
        buffers_[alias].elements != buffers_[output.buffer].elements ||
        lifetimes_[alias].last_step != step || std::ranges::count_if(node.inputs, is_there) > 1 ||
        residual.view.type != output.view.type || residual.view.shape != output.view.shape ||
        !are_equivalent(output.view.shape, output.view.strides, residual.view.strides)) {
      continue;
    }
    aliases_[output.buffer] = alias;
    buffers_[output.buffer].is_aliased = buffers_[alias].is_aliased = true;
    lifetimes_[alias].last_step = lifetime.last_step;
    lifetime.bytes = 0;
  }
}

}  // namespace treadle::graph
