// Builds a graph together with random inputs for it. In its shapes, a size of -k stands for k times
// the batch, which is the graph's one symbol.
#pragma once

#include <string>
#include <vector>

#include "graph/program.hpp"
#include "support/random.hpp"

namespace treadle::test {

class GraphCase {
 public:
  using Value = graph::Value;

  explicit GraphCase(Random& random) : random_(random) {}

  Value input(const Dims& shape, DataType type = DataType::f32);
  /// An input that is frozen if `freezes` is set. Its values are about `mean`.
  Value weight(const Dims& shape, double deviation = 1, double mean = 0);
  Value add(graph::Operation operation, std::vector<Value> inputs, const Dims& shape,
            DataType type = DataType::f32);
  void output(Value value) { graph.outputs.push_back(value); }

  Dims shape(Value value) const { return shapes_.at(graph::index_of(value)); }

  Value constant(float value) { return add(graph::one_constant(value), {}, {}); }
  /// With the shape of the first argument.
  Value apply(Function function, const std::vector<Value>& arguments);
  Value activate(Value x, const Activation& activation);
  Value reshape(Value x, const Dims& to) { return add(graph::Reshape{}, {x}, to); }
  Value permute(Value x, const std::vector<int>& axes);
  /// As PyTorch spells it: a product between two reshapes.
  Value linear(Value x, Index features, bool has_bias = true);
  /// It keeps the image's size.
  Value conv(Value x, Index channels, Index kernel, Index groups = 1);
  Value batch_norm(Value x);

  /// The values of every output, on inputs that follow from the batch alone.
  std::vector<Values> run(const graph::Program& program, Index batch,
                          const Context& context = {}) const;
  /// Describes each step of a run.
  std::vector<std::string> steps(const graph::Program& program) const;
  /// Expects the program to give the outputs of the graph as it was built.
  void expect_unfused_outputs(const graph::Program& program, Index batch, double tolerance = 2e-5,
                              const Context& context = {}) const;

  /// The tensors of one run.
  struct Call {
    graph::Arguments arguments() const { return {symbols, input_views, packed, output_views}; }
    std::vector<ConstTensorView> sources_of(const graph::Recipe& recipe) const;

    std::vector<Index> symbols;
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<ConstTensorView> input_views;
    std::vector<PackedWeights> packed;
    std::vector<TensorView> output_views;
  };
  Call call(const graph::Program& program, Index batch) const;

  graph::Graph graph;
  bool freezes = true;

 private:
  struct Distribution {
    double deviation;
    double mean;
  };

  graph::Tensor tensor(const Dims& shape, DataType type);

  Random& random_;
  std::vector<Dims> shapes_;
  std::vector<Distribution> distributions_;
};

/// A convolution, a recurrent layer and products, each large enough to be shared.
void build_every_layer(GraphCase& g);

}  // namespace treadle::test
