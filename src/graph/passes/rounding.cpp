// The pass that decides where the rows of int8 products are rotated and rounded.
#include <algorithm>
#include <map>

#include "graph/passes/passes.hpp"
#include "ops/integer/rounded_rows.hpp"
#include "runtime/cpu.hpp"

namespace treadle::graph {
namespace {

bool is_quantized_linear(const Node& node) {
  return node.is<LinearOp>() && node.as<LinearOp>().quantize != Quantize::none;
}

class RoundingPlacer {
 public:
  explicit RoundingPlacer(Graph& graph)
      : graph_(graph), readers_(graph.values.size()), products_(graph.values.size()) {
    for (const Value output : graph.outputs) ++readers_[index_of(output)];
    for (const Node& node : graph.nodes) {
      for (const Value input : node.inputs) {
        if (input != absent) ++readers_[index_of(input)];
      }
      if (is_quantized_linear(node)) ++products_[index_of(node.input(slot::input))];
    }
  }

  void run() {
    for (Node& node : graph_.nodes) {
      if (is_quantized_linear(node)) {
        const Value rows = node.input(slot::input);
        if (!rounded_.contains(rows)) rounded_[rows] = round(rows, node);
        node.inputs[slot::input] = rounded_[rows];
      }
      for (const Value output : node.outputs) places_[output] = nodes_.size();
      nodes_.push_back(std::move(node));
    }
    graph_.nodes = std::move(nodes_);
  }

 private:
  Node* producer(Value value) {
    const auto found = places_.find(value);
    return found == places_.end() ? nullptr : &nodes_[found->second];
  }

  /// Returns what the products that read `rows` are to read instead.
  Value round(Value rows, const Node& product) {
    const Shape shape = graph_[rows].shape;
    const Index depth =
        std::get<Linear>(graph_.recipes[product.as<LinearOp>().packed.value()].layer)
            .spec()
            .in_features;
    if (shape.size() != 2 || graph_.sizes.known(shape[1]) != depth) return rows;

    const int products = products_[index_of(rows)];
    bool has_other_readers = readers_[index_of(rows)] > products;
    Value source = rows;
    Node* maker = producer(source);
    for (; maker != nullptr && maker->is<Reshape>(); maker = producer(source)) {
      source = maker->inputs[0];
      has_other_readers |= readers_[index_of(source)] > 1;
    }
    const Shape made = graph_[source].shape;
    const bool makes_rows = maker != nullptr && !made.empty() && made.back() == shape[1];
    const bool norm_can = makes_rows && maker->is<NormSpec>() && maker->outputs.size() == 1;
    const bool product_can = makes_rows && is_quantized_linear(*maker) && !has_other_readers;
    if (!norm_can && !product_can && products == 1) return rows;

    const Matrix layout = RowRounder(active_kernels(), depth).layout().at(nullptr);
    const Value rounded =
        graph_.add_value({layout.type, {shape[0], graph_.sizes.constant(layout.row_stride)}});
    if (norm_can) {
      maker->outputs.push_back(rounded);
    } else if (product_can) {
      maker->outputs = {rounded};
    } else {
      nodes_.push_back({RoundRows{}, {rows}, {rounded}, product.label});
    }
    return rounded;
  }

  Graph& graph_;
  std::vector<int> readers_;
  std::vector<int> products_;  ///< Those of the readers that are int8 products.
  std::vector<Node> nodes_;
  std::map<Value, std::size_t> places_;
  std::map<Value, Value> rounded_;
};

}  // namespace

void place_rounding(Graph& graph) {
  RoundingPlacer(graph).run();
  remove_dead_nodes(graph);
}

}  // namespace treadle::graph
