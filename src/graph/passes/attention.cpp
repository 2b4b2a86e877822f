// Finds attention that an exporter wrote as two products around a softmax.
#include <algorithm>
#include <array>

#include "graph/passes/matcher.hpp"
#include "graph/passes/passes.hpp"

namespace treadle::graph {
namespace {

class AttentionFinder {
 public:
  AttentionFinder(Graph& graph, Rewriter& rewriter)
      : graph_(graph), rewriter_(rewriter), m_(rewriter) {}

  /// `node` is a product, which may be that of the weights and the values.
  void rewrite(Node& node, bool is_quantized) {
    const Node* softmax = rewriter_.made_by<SoftmaxSpec>(before_nan_guard(node.inputs[0]));
    if (softmax == nullptr || softmax->as<SoftmaxSpec>().logarithm) return;
    const Node* score_product = before_masks(softmax->inputs[0]);
    if (score_product == nullptr) return;
    const Value query = before_scaling(score_product->inputs[0]);
    const Value columns = before_scaling(score_product->inputs[1]);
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
        graph_[score_product->output()].shape != graph_[softmax->output()].shape) {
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
  struct MaskedFill {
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
    while (addends_.size() + fills_.size() < most_masks) {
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
        fills_.push_back({node->inputs[0], low, where_true});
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
    const Node* permute = split != nullptr ? rewriter_.made_by<Permute>(split->inputs[0]) : nullptr;
    if (permute != nullptr && permute->as<Permute>() == Permute{{0, 2, 1}} &&
        std::equal(rows.shape.end() - 2, rows.shape.end(),
                   graph_[permute->inputs[0]].shape.end() - 2)) {
      return rewriter_.reshaped(permute->inputs[0], rows.shape);
    }
    return rewriter_.add(last == 3 ? Permute{{0, 1, 3, 2}} : Permute{{0, 2, 1}}, {columns}, rows);
  }

  /// The sum of all masks, which is no larger than they need.
  Value mask() {
    for (const auto& [condition, low, where_true] : fills_) {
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
  std::vector<MaskedFill> fills_;
};

}  // namespace

void recognise_attention(Graph& graph, bool is_quantized) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, Node& node) {
    if (node.is<MatmulSpec>()) AttentionFinder(graph, rewriter).rewrite(node, is_quantized);
  });
}

}  // namespace treadle::graph
