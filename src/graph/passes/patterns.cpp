// Finds activations and norms that a model wrote as arithmetic.
#include <algorithm>
#include <array>

#include "graph/passes/matcher.hpp"
#include "graph/passes/passes.hpp"

namespace treadle::graph {
namespace {

/// x, if `gate` is 1 + erf(x / sqrt(2)).
Value inside_erf_gate(const Matcher& m, Value gate) {
  const Value scaled = m.arguments(m.beside_constant(gate, Function::add, 1), Function::erf).left;
  const auto [x, divisor] = m.arguments(scaled, Function::divide);
  const bool divides = std::abs(m.constant(divisor).value_or(0) - 1.41421356F) < 1e-6F;
  return divides ? x : m.beside_constant(scaled, Function::multiply, 0.70710678F);
}

/// x, if `gate` is 1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)).
Value inside_tanh_gate(const Matcher& m, Value gate, Value x) {
  using enum Function;
  const Value angle = m.inside(m.beside_constant(gate, add, 1), Activation::tanh());
  const Value sum = m.beside_constant(angle, multiply, 0.79788456F);
  const Value cube = m.beside_constant(m.beside(sum, add, x), multiply, 0.044715F);
  return m.beside(m.beside(cube, multiply, x), multiply, x);
}

/// x, if `value` is its mean over the last axis.
Value inside_row_mean(Graph& graph, const Rewriter& rewriter, Value value) {
  const Node* reduction = rewriter.made_by<ReductionSpec>(value);
  if (reduction == nullptr || !reduction->as<ReductionSpec>().averages) return absent;
  Shape rows = graph[reduction->inputs[0]].shape;
  if (rows.empty()) return absent;
  rows.back() = graph.sizes.constant(1);
  return rows == graph[value].shape ? reduction->inputs[0] : absent;
}

/// Epsilon, if `root` is sqrt(the mean of x^2 over its last axis + epsilon).
std::optional<float> epsilon_in_root(Graph& graph, const Rewriter& rewriter, Value x, Value root) {
  const Matcher m(rewriter);
  auto [mean, epsilon] = m.arguments(m.arguments(root, Function::sqrt).left, Function::add);
  if (m.constant(mean)) std::swap(mean, epsilon);
  const std::optional<float> added = m.constant(epsilon);
  if (!added || m.beside(inside_row_mean(graph, rewriter, mean), Function::multiply, x) != x) {
    return std::nullopt;
  }
  return added;
}

/// x / sqrt(the mean of x^2 + epsilon), where x may be centred first.
void recognise_bare_norm(Graph& graph, const Rewriter& rewriter, Node& node) {
  const Matcher m(rewriter);
  Value x = node.input(0);
  Value root = lone_instruction(&node, Function::divide) != nullptr ? node.inputs[1] : absent;
  for (std::size_t i = 0; i < 2 && lone_instruction(&node, Function::multiply) != nullptr; ++i) {
    const auto [one, divisor] = m.arguments(node.inputs[i], Function::divide);
    if (m.constant(one) != 1) continue;
    x = node.inputs[1 - i];
    root = divisor;
  }
  const std::optional<float> added = epsilon_in_root(graph, rewriter, x, root);
  if (!added || graph[x].shape != graph[node.output()].shape) return;
  const auto [plain, centre] = m.arguments(x, Function::subtract);
  const bool centres = plain != absent && inside_row_mean(graph, rewriter, centre) == plain;
  node.operation = NormSpec{centres ? NormKind::layer : NormKind::rms, *added};
  node.inputs = {centres ? plain : x};
}

/// Epsilon, if `factor` is 1 / sqrt(the mean of x^2 over its last axis + epsilon).
std::optional<float> rms_epsilon(Graph& graph, const Rewriter& rewriter, Value x, Value factor) {
  const Matcher m(rewriter);
  const auto [one, root] = m.arguments(factor, Function::divide);
  return m.constant(one) == 1 ? epsilon_in_root(graph, rewriter, x, root) : std::nullopt;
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
      const Matcher m(rewriter);
      const Value x = m.beside_constant(half, Function::multiply, 0.5F);
      if (x == absent || inside_tanh_gate(m, gate, x) != x) return false;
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
        if (const Node* producer = rewriter.made_by<ChainSpec>(x);
            producer && producer->inputs.size() == 1) {
          node.inputs = {before_conversion(graph, rewriter, x, graph[producer->inputs[0]].type)};
        }
        return true;
      }
      // A narrow result is rounded once, after the weight.
      const DataType type = graph[node.output()].type;
      const bool is_private = rewriter.single_use_producer<ChainSpec>(x) != nullptr;
      const Node* norm = rewriter.single_use_producer<NormSpec>(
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

void recognise_activations(Graph& graph) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (lone_instruction(&node, Function::multiply) == nullptr) return;
    const Matcher m(rewriter);
    const auto become = [&](Value x, const Activation& activation) {
      if (graph[x] != graph[node.output()]) return false;
      node.operation = one_activation(activation);
      node.inputs = {x};
      return true;
    };
    for (const auto [first, second] :
         {Matcher::Pair{node.inputs[0], node.inputs[1]}, {node.inputs[1], node.inputs[0]}}) {
      if (m.inside(second, Activation::sigmoid()) == first && become(first, Activation::silu()))
        return;
      const auto [left, right] = m.arguments(second, Function::multiply);
      if (left == absent) continue;
      // A half, x and the gate, in any order.
      std::array factors{first, left, right};
      std::ranges::sort(factors);
      do {
        const auto [half, x, gate] = factors;
        if (m.constant(half) != 0.5F) continue;
        if (inside_erf_gate(m, gate) == x && become(x, Activation::gelu())) return;
        if (inside_tanh_gate(m, gate, x) == x && become(x, Activation::gelu_tanh())) return;
      } while (std::ranges::next_permutation(factors).found);
    }
  });
}

void recognise_norms(Graph& graph) {
  Rewriter::apply(
      graph, [&](Rewriter& rewriter, Node& node) { recognise_bare_norm(graph, rewriter, node); });
  // Then the weight, and then the bias.
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    const bool adds = lone_instruction(&node, Function::add) != nullptr;
    if (!adds && lone_instruction(&node, Function::multiply) == nullptr) return;
    for (std::size_t i = 0; i < 2; ++i) {
      const Node* norm = rewriter.single_use_producer<NormSpec>(node.inputs[i]);
      const Value vector = node.inputs[1 - i];
      if (norm == nullptr || norm->input(2) != absent || (!adds && norm->input(1) != absent) ||
          vector == node.inputs[i] ||
          graph[vector].shape != Shape{graph[norm->output()].shape.back()}) {
        continue;
      }
      take_over(node, *norm);
      return node.set_input(adds ? 2 : 1, vector);
    }
  });
}

}  // namespace treadle::graph
