// Successive calls mostly differ in a few addresses and lengths. What those do not reach keeps its
// place, and is not even read, since a model's weights have swept it out of the cache.
#include <algorithm>
#include <utility>

#include "base/checks.hpp"
#include "graph/definition.hpp"
#include "graph/plan.hpp"
#include "graph/strides.hpp"

namespace treadle::graph {

class Plan::Update {
 public:
  Update(Plan& plan, const Arguments& arguments)
      : plan_(plan),
        graph_(plan.graph_),
        arguments_(arguments),
        is_dirty_(graph_.nodes.size()),
        has_moved_(plan.buffers_.size()) {}

  std::optional<std::vector<std::size_t>> run() {
    if (arguments_.inputs.size() != graph_.inputs.size() ||
        arguments_.outputs.size() != graph_.outputs.size() || !follow_arguments()) {
      return std::nullopt;
    }
    std::vector<std::size_t> steps;
    auto step = plan_.steps_.begin();
    for (std::size_t number = 0; number < graph_.nodes.size(); ++number) {
      const Node& node = graph_.nodes[number];
      const bool is_step = step != plan_.steps_.end() && *step == &node;
      if (is_dirty_[number] != 0) {
        if (!(is_step ? follow_step(node) : follow_view(node))) return std::nullopt;
        if (is_step) steps.push_back(step - plan_.steps_.begin());
      }
      if (is_step) ++step;
    }
    return outputs_fit() ? std::optional(std::move(steps)) : std::nullopt;
  }

 private:
  void mark_dirty(const Reads::Nodes& nodes) {
    for (const std::size_t number : nodes) is_dirty_[number] = 1;
  }

  void move_buffer(std::size_t buffer, const void* data) {
    has_moved_[buffer] = plan_.buffers_[buffer].outside != as_bytes(data) ? 1 : 0;
    plan_.buffers_[buffer].outside = as_bytes(data);
  }

  void set_place(Value value, const Place& place) {
    Place& old = plan_.place_of(value);
    if (has_moved_[place.buffer] != 0 || old.offset != place.offset ||
        old.view.shape != place.view.shape || old.view.strides != place.view.strides) {
      mark_dirty(plan_.reads_.of_value[index_of(value)]);
    }
    old = place;
  }

  void set_outside(Value value, std::string_view name, const ConstTensorView& tensor) {
    check_tensor({name, tensor}, plan_.sizes_[graph_[value].shape], graph_[value].type);
    set_place(value,
              {{nullptr, tensor.type, tensor.shape, tensor.strides}, plan_.place_of(value).buffer});
  }

  bool follow_arguments() {
    const Sizes::Values old =
        std::exchange(plan_.sizes_, graph_.sizes.evaluate(arguments_.symbols));
    for (std::size_t size = 0; size < plan_.reads_.of_size.size(); ++size) {
      if (old.all()[size] != plan_.sizes_.all()[size]) mark_dirty(plan_.reads_.of_size[size]);
    }
    // Layouts were chosen for the old sizes, so a broad change starts afresh.
    if (2 * std::ranges::count(is_dirty_, 1) > std::ssize(is_dirty_)) return false;
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      if (!plan_.reads_.of_input[i]) continue;
      const Value input = graph_.inputs[i].value;
      move_buffer(plan_.place_of(input).buffer, arguments_.inputs[i].data);
      set_outside(input, "an input", arguments_.inputs[i]);
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const std::size_t buffer = plan_.place_of(graph_.outputs[i]).buffer;
      if (plan_.buffers_[buffer].output != i) continue;
      move_buffer(buffer, arguments_.outputs[i].data);
      is_dirty_[plan_.buffers_[buffer].producer - graph_.nodes.data()] = 1;
    }
    return true;
  }

  bool follow_view(const Node& node) {
    const std::optional<Place> place = plan_.place_of_view(node);
    if (place) set_place(node.output(), *place);
    return place.has_value();
  }

  bool follow_step(const Node& node) {
    if (definition_of(node).may_overwrite_residual && !keeps_residual(node)) return false;
    return std::ranges::all_of(node.outputs, [&](Value result) {
      return result == absent || follow_result(node, result);
    });
  }

  /// Whether a residual that the step writes over still lies as its output does.
  bool keeps_residual(const Node& node) {
    const Place& output = plan_.place_of(node.output());
    if (plan_.aliases_[output.buffer] == output.buffer) return true;
    const TensorView& residual = plan_.place_of(node.input(slot::residual)).view;
    return residual.shape == output.view.shape &&
           are_equivalent(residual.shape, residual.strides, output.view.strides);
  }

  bool follow_result(const Node& node, Value result) {
    Place place = plan_.place_of(result);
    Buffer& buffer = plan_.buffers_[place.buffer];
    if (buffer.has_caller_strides) {
      set_outside(result, "an output", arguments_.outputs[buffer.output.value()]);
      return true;
    }
    const Dims shape = plan_.sizes_[graph_[result].shape];
    if (shape != place.view.shape) {
      buffer.elements = checked_elements("a result", shape);
      const Index bytes = buffer.elements * element_bytes(place.view.type);
      if (buffer.is_aliased || (!buffer.outside && bytes > plan_.lifetimes_[place.buffer].bytes)) {
        return false;
      }
      place.view.shape = shape;
      place.view.strides = plan_.preferred_strides(node, shape);
    }
    set_place(result, place);
    return true;
  }

  bool outputs_fit() {
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const Place& place = plan_.place_of(graph_.outputs[i]);
      const Argument output("an output", arguments_.outputs[i]);
      check_tensor(output, place.view.shape, place.view.type);
      check_no_overlap({output}, {});
      const Buffer& buffer = plan_.buffers_[place.buffer];
      if (buffer.output == i && !buffer.has_caller_strides &&
          !plan_.fills_buffer_as(place, output.strides))
        return false;
    }
    return true;
  }

  Plan& plan_;
  const Graph& graph_;
  const Arguments& arguments_;
  std::vector<std::uint8_t> is_dirty_;   ///< Of each node.
  std::vector<std::uint8_t> has_moved_;  ///< Of each buffer.
};

std::optional<std::vector<std::size_t>> Plan::update(const Arguments& arguments) {
  return Update(*this, arguments).run();
}

}  // namespace treadle::graph
