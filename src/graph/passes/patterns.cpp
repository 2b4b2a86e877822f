// Functions that models spell out, and that an operator does in one go.
#include "graph/passes/matcher.hpp"
#include "graph/passes/passes.hpp"

namespace treadle::graph {
namespace {

/// x, if `half` is x / 2 and `gate` is 1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)).
Value gelu_argument(const Matcher& e, Value half, Value gate) {
  using enum Function;
  const Value x = e.beside_constant(half, multiply, 0.5F);
  const Value angle = e.inside(e.beside_constant(gate, add, 1), Activation::tanh());
  const Value sum = e.beside_constant(angle, multiply, 0.79788456F);
  const Value cube = e.beside_constant(e.beside(sum, add, x), multiply, 0.044715F);
  return e.beside(e.beside(cube, multiply, x), multiply, x) == x ? x : absent;
}

/// Epsilon, if `factor` is 1 / sqrt(the mean of x^2 over its last axis + epsilon).
std::optional<float> rms_epsilon(const Graph& graph, const Rewriter& rewriter, Value x,
                                 Value factor) {
  const Matcher e(rewriter);
  const auto [one, root] = e.arguments(factor, Function::divide);
  const auto [mean, epsilon] = e.arguments(e.arguments(root, Function::sqrt).left, Function::add);
  const Node* reduction = rewriter.made_by<ReductionSpec>(mean);
  if (e.constant(one) != 1 || reduction == nullptr || !reduction->as<ReductionSpec>().averages ||
      e.beside(reduction->inputs[0], Function::multiply, x) != x) {
    return std::nullopt;
  }
  Shape rows = graph[mean].shape;
  if (rows.empty() || graph.sizes.known(rows.back()) != 1) return std::nullopt;
  rows.back() = graph[x].shape.back();
  return rows == graph[x].shape ? e.constant(epsilon) : std::nullopt;
}

/// What `value` is a conversion of, to or from that narrow type. Otherwise `value` itself.
Value before_conversion(const Graph& graph, const Rewriter& rewriter, Value value,
                        DataType narrow) {
  const Node* node = rewriter.producer(value);
  if (narrow == DataType::f32 || lone_instruction(node, rounding_function(narrow)) == nullptr) {
    return value;
  }
  const Tensor& source = graph[node->inputs[0]];
  const bool converts =
      source.shape == graph[value].shape && (source.type == narrow || graph[value].type == narrow);
  return converts ? node->inputs[0] : value;
}

/// Calls `rule(left, right)` with a product's factors in both orders, until it returns true.
template <class Rule>
void try_factors(const Node& node, const Rule& rule) {
  if (lone_instruction(&node, Function::multiply) == nullptr) return;
  const Value first = node.inputs[0];
  const Value second = node.inputs[1];
  if (!rule(first, second)) rule(second, first);
}

}  // namespace

void recognise_gelu(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    try_factors(node, [&](Value half, Value gate) {
      const Value x = gelu_argument(Matcher(rewriter), half, gate);
      if (x == absent) return false;
      node.operation = one_activation(Activation::gelu_tanh());
      node.inputs = {x};
      return true;
    });
  });
}

void recognise_rms_norm(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    try_factors(node, [&](Value x, Value factor) {
      const Shape& shape = graph[node.output()].shape;
      if (shape.empty() || graph[x].shape != shape) return false;
      if (const std::optional<float> epsilon = rms_epsilon(graph, rewriter, x, factor)) {
        node.operation = NormSpec{.kind = NormKind::rms, .epsilon = *epsilon};
        node.inputs = {x};
        // The norm widens its input itself.
        if (const Node* maker = rewriter.made_by<ChainSpec>(x);
            maker && maker->inputs.size() == 1) {
          node.inputs = {before_conversion(graph, rewriter, x, graph[maker->inputs[0]].type)};
        }
        return true;
      }
      // A narrow result is rounded once, after the weight.
      const DataType type = graph[node.output()].type;
      const bool is_private = rewriter.made_for_one<ChainSpec>(x) != nullptr;
      const Node* norm = rewriter.made_for_one<NormSpec>(
          is_private ? before_conversion(graph, rewriter, x, type) : x);
      if (norm == nullptr || norm->inputs.size() > 1 || x == factor ||
          graph[factor].shape != Shape{shape.back()}) {
        return false;
      }
      take_over(node, *norm);
      node.inputs.push_back(factor);
      return true;
    });
  });
}

}  // namespace treadle::graph
