// Where each value of one run lies, and which nodes have work to do. It is arithmetic on the
// call's shapes and strides.
#pragma once

#include <vector>

#include "graph/arena.hpp"
#include "graph/program.hpp"
#include "graph/reads.hpp"

namespace treadle::graph {

class Plan {
 public:
  /// Checks the arguments.
  Plan(const Graph& graph, const Reads& reads, const Arguments& arguments);

  /// Moves on to other arguments, and visits only the nodes that their differences reach. Returns
  /// the steps among those. If it returns none or throws, the plan must be dropped.
  std::optional<std::vector<std::size_t>> update(const Arguments& arguments);

  const Sizes::Values& sizes() const { return sizes_; }
  Index arena_bytes() const { return arena_bytes_; }

  /// The nodes that compute or copy, in order.
  const std::vector<const Node*>& steps() const { return steps_; }
  /// The outputs that no step writes in place, and that are copied last.
  const std::vector<std::size_t>& copied_outputs() const { return copied_outputs_; }

  const Dims& shape(Value value) const { return places_[index_of(value)].view.shape; }
  /// It is not given if the value is absent.
  TensorView view(Value value, std::byte* arena) const;

 private:
  /// A view whose data is still an offset into a buffer.
  struct Place {
    TensorView view;
    std::size_t buffer = 0;
    Index offset = 0;  ///< In elements.
  };

  struct Buffer {
    std::optional<std::byte*> outside = {};  ///< Of an input or an output; else it is in the arena.
    Index elements = 0;
    const Node* producer = nullptr;
    std::optional<std::size_t> output = {};  ///< That it is, if it is outside.
    bool has_caller_strides = false;         ///< It has that output's strides, whatever they are.
    bool is_aliased = false;                 ///< It overwrites a residual, or is overwritten.
  };

  class Update;

  Place& place_of(Value value) { return places_[index_of(value)]; }

  void place_outside(Value value, std::string_view name, const ConstTensorView& tensor);
  /// None if it has to be a copy.
  std::optional<Place> place_of_view(const Node& node);
  void place_results(const Node& node, const Arguments& arguments);
  Dims preferred_strides(const Node& node, const Dims& shape);
  void place_outputs(const Arguments& arguments);
  /// Whether it is all of its buffer, with those strides.
  bool fills_buffer_as(const Place& place, const Dims& strides) const;
  void overwrite_residuals();

  const Graph& graph_;
  const Reads& reads_;
  Sizes::Values sizes_;
  std::vector<Place> places_;
  std::vector<Buffer> buffers_;
  std::vector<Lifetime> lifetimes_;   ///< Of each buffer.
  std::vector<std::size_t> aliases_;  ///< Of each buffer: itself, or the one that it overwrites.
  std::vector<const Node*> steps_;
  std::vector<std::size_t> copied_outputs_;
  Index arena_bytes_ = 0;
};

}  // namespace treadle::graph
