// All that the builder, the plan and a run need to know of an operation. Each has one definition,
// in `definitions/`.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/step.hpp"
#include "graph/symbolic.hpp"

namespace treadle::graph {

/// What inference knows of a value.
struct TensorType {
  int rank() const { return static_cast<int>(shape.size()); }

  DataType type = DataType::f32;
  Ints shape;
};

/// The types of a node's inputs.
class InputTypes {
 public:
  /// Null stands for an absent input.
  explicit InputTypes(std::span<const TensorType* const> types) : types_(types) {}

  std::size_t size() const { return types_.size(); }
  /// Both throw Error if it is absent.
  const TensorType& operator[](std::size_t index) const;
  const TensorType& of_rank(std::size_t index, int rank) const;
  /// That all of them broadcast to.
  Ints common_shape() const;

 private:
  std::span<const TensorType* const> types_;
};

enum class ResultLayout : std::uint8_t {
  dense,
  channels_last,
  interleaved_heads,  ///< [batch, positions, heads, size] in memory, for the next product.
  as_inputs,
};

/// Where a view lies in its input, in elements.
struct View {
  Dims strides;
  Index offset = 0;
};

struct Definition {
  const char* name;  ///< Such as "conv" or "attention".
  /// How many of its first inputs cannot be absent, unless they are packed.
  std::size_t needed_inputs;
  bool takes_any_inputs;  ///< As many as it is given, and none absent.
  bool needs_floats;      ///< Of the types that the vector kernels take.
  bool may_overwrite_residual;
  bool has_optional_outputs;  ///< Any but the first may be absent.
  /// Its output keeps most of its first input, as a cache does. A caller may give both one place.
  bool continues_input;
  ResultLayout layout;

  /// Its outputs' types. Null if those are part of what the node says, as for a reshape. It checks
  /// only what it reads: the step checks the rest, on each call's sizes.
  std::vector<TensorType> (*infer)(const Operation&, const InputTypes&);
  /// Null unless it is a view. It gives none if no strides can express it, and then has a step.
  std::optional<View> (*view)(const Node&, const TensorView& input, const Dims& shape,
                              const Sizes::Values&);
  StepPtr (*step)(const Node&, const Operands&);
  /// Such as "conv + batch_norm + residual + relu".
  std::string (*describe)(const Graph&, const Node&);
};

const Definition& definition_of(const Operation& operation);
inline const Definition& definition_of(const Node& node) { return definition_of(node.operation); }

inline StepPtr make_step(const Node& node, const Operands& operands) {
  return definition_of(node).step(node, operands);
}
inline std::string describe(const Graph& graph, const Node& node) {
  return definition_of(node).describe(graph, node);
}

}  // namespace treadle::graph
