// The forms in which exporters spell out what is one operator here.
#include <algorithm>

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

/// x, if `value` is its mean over the last axis.
Value inside_row_mean(Graph& graph, const Rewriter& rewriter, Value value) {
  const Node* reduction = rewriter.made_by<ReductionSpec>(value);
  if (reduction == nullptr || !reduction->as<ReductionSpec>().averages) return absent;
  Shape rows = graph[reduction->inputs[0]].shape;
  if (rows.empty()) return absent;
  rows.back() = graph.sizes.constant(1);
  return rows == graph[value].shape ? reduction->inputs[0] : absent;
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
  auto [mean, epsilon] = m.arguments(m.arguments(root, Function::sqrt).left, Function::add);
  if (m.constant(mean)) std::swap(mean, epsilon);
  const std::optional<float> added = m.constant(epsilon);
  if (!added || m.beside(inside_row_mean(graph, rewriter, mean), Function::multiply, x) != x ||
      graph[x].shape != graph[node.output()].shape) {
    return;
  }
  const auto [plain, centre] = m.arguments(x, Function::subtract);
  const bool centres = plain != absent && inside_row_mean(graph, rewriter, centre) == plain;
  node.operation = NormSpec{centres ? NormKind::layer : NormKind::rms, *added};
  node.inputs = {centres ? plain : x};
}

void recognise_norms(Graph& graph) {
  Rewriter::apply(
      graph, [&](Rewriter& rewriter, Node& node) { recognise_bare_norm(graph, rewriter, node); });
  // Then the weight, and then the bias.
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    const bool adds = lone_instruction(&node, Function::add) != nullptr;
    if (!adds && lone_instruction(&node, Function::multiply) == nullptr) return;
    for (std::size_t i = 0; i < 2; ++i) {
      const Node* norm = rewriter.made_for_one<NormSpec>(node.inputs[i]);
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

class AttentionFinder {
 public:
  AttentionFinder(Graph& graph, Rewriter& rewriter)
      : graph_(graph), rewriter_(rewriter), m_(rewriter) {}

  /// `node` is a product, which may be that of the weights and the values.
  void rewrite(Node& node, bool is_quantized) {
    const Node* softmax = rewriter_.made_by<SoftmaxSpec>(before_nan_guard(node.inputs[0]));
    if (softmax == nullptr || softmax->as<SoftmaxSpec>().logarithm) return;
    const Node* scoring = before_masks(softmax->inputs[0]);
    if (scoring == nullptr) return;
    const Value query = before_scaling(scoring->inputs[0]);
    const Value columns = before_scaling(scoring->inputs[1]);
    const Value value = node.inputs[1];
    const Tensor result = graph_[node.output()];
    const std::size_t rank = result.shape.size();
    const auto has_same_heads = [&](Value each) {
      const Shape& shape = graph_[each].shape;
      return shape.size() == rank &&
             std::equal(shape.begin(), shape.end() - 2, result.shape.begin());
    };
    if (rank < 3 || rank > 4 ||
        !std::ranges::all_of(std::array{query, columns, value}, has_same_heads) ||
        graph_[scoring->output()].shape != graph_[softmax->output()].shape) {
      return;
    }
    const Math math = node.as<MatmulSpec>().math;
    const Value key = before_scaling(transposed(columns));
    const AttentionSpec spec{scale_, false, is_quantized && math == Math::f32 ? Math::fast : math,
                             is_quantized};
    const std::vector inputs{with_heads(query), with_heads(key), with_heads(value), mask()};
    const Value attended = rewriter_.add(spec, inputs, {result.type, with_heads(result.shape)});
    node.operation = zeroed_rows_.empty() ? Operation(Reshape{}) : one_function(Function::select);
    node.inputs = zeroed_rows_;
    node.inputs.push_back(rewriter_.reshaped(attended, result.shape));
  }

 private:
  /// A value that replaces some scores, and is so low that adding it does the same.
  struct Filling {
    Value condition;
    float value;
    bool where_true;
  };

  Shape with_heads(Shape shape) const {
    if (shape.size() == 3) shape.insert(shape.begin(), graph_.sizes.constant(1));
    return shape;
  }
  Value with_heads(Value value) {
    return rewriter_.reshaped(value, with_heads(graph_[value].shape));
  }

  /// x, from where(x is NaN, 0, x), or from a zeroing of whole rows.
  Value before_nan_guard(Value value) {
    const Node* select = rewriter_.producer(value);
    if (lone_instruction(select, Function::select) == nullptr ||
        m_.constant(select->inputs[1]) != 0)
      return value;
    if (const Shape& rows = graph_[select->inputs[0]].shape;
        !rows.empty() && graph_.sizes.known(rows.back()) == 1 &&
        graph_[select->inputs[2]] == graph_[value]) {
      zeroed_rows_ = {select->inputs[0], select->inputs[1]};
      return select->inputs[2];
    }
    const auto argument_of = [&](Value result, ScalarFunction function) {
      const Node* node = rewriter_.made_by<ScalarSpec>(result);
      return node != nullptr && node->as<ScalarSpec>().function == function ? node : nullptr;
    };
    const Node* cast = argument_of(select->inputs[0], ScalarFunction::copy);
    const Node* test =
        cast != nullptr ? argument_of(cast->inputs[0], ScalarFunction::is_nan) : nullptr;
    return test != nullptr && test->inputs[0] == select->inputs[2] ? select->inputs[2] : value;
  }

  Value before_scaling(Value value) {
    for (;;) {
      auto [x, factor] = m_.arguments(value, Function::multiply);
      if (m_.constant(x)) std::swap(x, factor);
      const auto [dividend, divisor] = m_.arguments(value, Function::divide);
      const float number = m_.constant(factor).value_or(1 / m_.constant(divisor).value_or(0));
      if (factor == absent) x = dividend;
      if (!(number > 1e-10F && number < 1e10F) || graph_[x] != graph_[value]) return value;
      scale_ *= number;
      value = x;
    }
  }

  /// The product under some masks and a scale, or null.
  const Node* before_masks(Value scores) {
    constexpr std::size_t most_masks = 4;
    while (addends_.size() + fillings_.size() < most_masks) {
      const Node* node = rewriter_.producer(scores);
      if (lone_instruction(node, Function::add) != nullptr) {
        const std::size_t inner = leads_to_product(node->inputs[0]) ? 0 : 1;
        addends_.push_back(node->inputs[1 - inner]);
        scores = node->inputs[inner];
      } else if (lone_instruction(node, Function::select) != nullptr) {
        constexpr float swallows_scores = -1e30F;
        const bool where_true = m_.constant(node->inputs[1]).has_value();
        const float low = m_.constant(node->inputs[where_true ? 1 : 2]).value_or(0);
        if (!(low <= swallows_scores)) return nullptr;
        fillings_.push_back({node->inputs[0], low, where_true});
        scores = node->inputs[where_true ? 2 : 1];
      } else {
        break;
      }
    }
    return rewriter_.made_by<MatmulSpec>(before_scaling(scores));
  }

  bool leads_to_product(Value value, int depth = 6) const {
    const Node* node = rewriter_.producer(value);
    if (node == nullptr || depth == 0 || !node->is<ChainSpec>())
      return node != nullptr && node->is<MatmulSpec>();
    return std::ranges::any_of(node->inputs,
                               [&](Value input) { return leads_to_product(input, depth - 1); });
  }

  Value transposed(Value columns) {
    Tensor rows = graph_[columns];
    const std::size_t last = rows.shape.size() - 1;
    std::swap(rows.shape[last], rows.shape[last - 1]);
    // PyTorch's exporter joins the batch and the heads to transpose the keys.
    const Node* split = rewriter_.made_by<Reshape>(columns);
    const Node* turn = split != nullptr ? rewriter_.made_by<Permute>(split->inputs[0]) : nullptr;
    if (turn != nullptr && turn->as<Permute>() == Permute{{0, 2, 1}} &&
        std::equal(rows.shape.end() - 2, rows.shape.end(),
                   graph_[turn->inputs[0]].shape.end() - 2)) {
      return rewriter_.reshaped(turn->inputs[0], rows.shape);
    }
    return rewriter_.add(last == 3 ? Permute{{0, 1, 3, 2}} : Permute{{0, 2, 1}}, {columns}, rows);
  }

  /// The sum of all masks, which is no larger than they need.
  Value mask() {
    for (const auto& [condition, low, where_true] : fillings_) {
      const Value if_true = rewriter_.add(one_constant(where_true ? low : 0), {}, {});
      const Value if_false = rewriter_.add(one_constant(where_true ? 0 : low), {}, {});
      addends_.push_back(rewriter_.add(one_function(Function::select),
                                       {condition, if_true, if_false},
                                       {DataType::f32, graph_[condition].shape}));
    }
    Value sum = absent;
    for (const Value addend : addends_) {
      sum = sum == absent ? addend
                          : rewriter_.add(one_function(Function::add), {sum, addend},
                                          {DataType::f32, common_shape(sum, addend)});
    }
    return sum;
  }

  Shape common_shape(Value one, Value other) const {
    Shape longer = graph_[one].shape;
    Shape shorter = graph_[other].shape;
    if (longer.size() < shorter.size()) std::swap(longer, shorter);
    for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
      Size& size = longer[longer.size() - shorter.size() + axis];
      if (graph_.sizes.known(size) == 1) {
        size = shorter[axis];
      } else if (size != shorter[axis] && graph_.sizes.known(shorter[axis]) != 1) {
        size = graph_.sizes.apply(Arithmetic::maximum, size, shorter[axis]);
      }
    }
    return longer;
  }

  Graph& graph_;
  Rewriter& rewriter_;
  Matcher m_;
  float scale_ = 1;
  std::vector<Value> zeroed_rows_;  ///< The condition and the zero, if there are any.
  std::vector<Value> addends_;
  std::vector<Filling> fillings_;
};

}  // namespace

void recognise_spelled_operators(Graph& graph, bool is_quantized) {
  for (const auto pass : {remove_dead_nodes, simplify_views, merge_equal_nodes,
                          recognise_activations, recognise_norms})
    pass(graph);
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (node.is<MatmulSpec>()) AttentionFinder(graph, rewriter).rewrite(node, is_quantized);
  });
}

}  // namespace treadle::graph
