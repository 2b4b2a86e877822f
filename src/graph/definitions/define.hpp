// How a definition is written: a specialisation of `Define`, with only the members that it needs.
#pragma once

#include "base/fail.hpp"
#include "graph/definition.hpp"

namespace treadle::graph {

/// Beside these, it has a `name`, and may have:
///
///   static TensorType infer(const Op&, const InputTypes&);  // Or a vector of them.
///   static std::optional<View> view(const Op&, const TensorView& input, const Dims& shape,
///                                   const Sizes::Values&);
///   static StepPtr step(const Op&, const Operands&);
///   static std::string describe(const Op&, const Graph&, const Node&);
struct Defaults {
  static constexpr std::size_t needed_inputs = 1;
  static constexpr bool takes_any_inputs = false;
  static constexpr bool needs_floats = false;
  static constexpr bool may_overwrite_residual = false;
  static constexpr bool has_optional_outputs = false;
  static constexpr bool continues_input = false;
  static constexpr ResultLayout layout = ResultLayout::dense;
};

struct OnFloats : Defaults {
  static constexpr bool needs_floats = true;
};

/// For an operation whose output is like its first input.
struct KeepsType : OnFloats {
  static TensorType infer(const auto& /*op*/, const InputTypes& in) { return in[0]; }
};

template <class Op>
struct Define;

template <class Op>
constexpr Definition make_definition() {
  using D = Define<Op>;
  Definition definition{D::name,
                        D::needed_inputs,
                        D::takes_any_inputs,
                        D::needs_floats,
                        D::may_overwrite_residual,
                        D::has_optional_outputs,
                        D::continues_input,
                        D::layout,
                        nullptr,
                        nullptr,
                        nullptr,
                        nullptr};
  if constexpr (requires(const Op& op, const InputTypes& in) { D::infer(op, in); }) {
    definition.infer = [](const Operation& op, const InputTypes& in) {
      return std::vector<TensorType>{D::infer(std::get<Op>(op), in)};
    };
  }
  if constexpr (requires { &D::view; }) {
    definition.view = [](const Node& node, const TensorView& input, const Dims& shape,
                         const Sizes::Values& sizes) {
      return D::view(node.as<Op>(), input, shape, sizes);
    };
  }
  definition.step = []([[maybe_unused]] const Node& node,
                       [[maybe_unused]] const Operands& operands) -> StepPtr {
    if constexpr (requires { &D::step; }) return D::step(node.as<Op>(), operands);
    fail("this node has no step");
  };
  definition.describe = []([[maybe_unused]] const Graph& graph,
                           [[maybe_unused]] const Node& node) -> std::string {
    if constexpr (requires { &D::describe; }) return D::describe(node.as<Op>(), graph, node);
    return D::name;
  };
  return definition;
}

}  // namespace treadle::graph
