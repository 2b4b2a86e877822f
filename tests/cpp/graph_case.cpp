#include "graph_case.hpp"

#include <utility>

#include "support/compare.hpp"

namespace treadle::test {

graph::Tensor GraphCase::tensor(const Dims& shape, DataType type) {
  graph::Sizes& sizes = graph.sizes;
  graph::Tensor result{type, {}};
  for (const Index size : shape) {
    result.shape.push_back(size >= 0 ? sizes.constant(size)
                                     : sizes.apply(graph::Arithmetic::multiply, sizes.symbol(0),
                                                   sizes.constant(-size)));
  }
  shapes_.push_back(shape);
  return result;
}

graph::Value GraphCase::input(const Dims& shape, DataType type) {
  distributions_.push_back({1, 0});
  return graph.add_input(tensor(shape, type));
}

graph::Value GraphCase::weight(const Dims& shape, double deviation, double mean) {
  distributions_.push_back({deviation, mean});
  return graph.add_input(tensor(shape, DataType::f32), freezes);
}

graph::Value GraphCase::add(graph::Operation operation, std::vector<Value> inputs,
                            const Dims& shape, DataType type) {
  return graph.add(std::move(operation), std::move(inputs), tensor(shape, type));
}

graph::Value GraphCase::apply(Function function, const std::vector<Value>& arguments) {
  return add(graph::one_function(function), arguments, shape(arguments[0]));
}

graph::Value GraphCase::activate(Value x, const Activation& activation) {
  return add(graph::one_activation(activation), {x}, shape(x));
}

graph::Value GraphCase::permute(Value x, const std::vector<int>& axes) {
  Dims permuted = shape(x);
  for (int axis = 0; axis < permuted.rank(); ++axis) permuted[axis] = shape(x)[axes[axis]];
  return add(graph::Permute{axes}, {x}, permuted, graph[x].type);
}

graph::Value GraphCase::linear(Value x, Index features, bool has_bias) {
  Dims sizes = shape(x);
  const Index inputs = std::exchange(sizes[sizes.rank() - 1], features);
  Index rows = 1;
  for (int axis = 0; axis + 1 < sizes.rank(); ++axis) rows *= sizes[axis];
  const Value matrix = weight({features, inputs}, 1 / root(inputs));
  const Value bias = has_bias ? weight({features}) : graph::absent;
  const Value turned_twice = permute(permute(matrix, {1, 0}), {1, 0});
  return reshape(
      add(graph::LinearOp{}, {reshape(x, {rows, inputs}), turned_twice, bias}, {rows, features}),
      sizes);
}

graph::Value GraphCase::conv(Value x, Index channels, Index kernel, Index groups) {
  Dims sizes = shape(x);
  const ConvSpec spec{.in_channels = std::exchange(sizes[1], channels),
                      .out_channels = channels,
                      .kernel = {kernel, kernel},
                      .padding = {kernel / 2, kernel / 2},
                      .groups = groups};
  const Index inputs = spec.in_channels / groups;
  const Value filter =
      weight({channels, inputs, kernel, kernel}, 1 / root(inputs * kernel * kernel));
  return add(graph::ConvOp{spec},
             {x, filter, random_.one_in(2) ? weight({channels}) : graph::absent}, sizes);
}

graph::Value GraphCase::batch_norm(Value x) {
  const Dims channels{shape(x)[1]};
  std::vector inputs{x, weight(channels), weight(channels, 0.2, 1)};
  if (!random_.one_in(4)) inputs.insert(inputs.end(), {weight(channels, 0.2, 1), weight(channels)});
  return add(graph::BatchNorm{0.01F}, inputs, shape(x));
}

std::vector<ConstTensorView> GraphCase::Call::sources_of(const graph::Recipe& recipe) const {
  std::vector<ConstTensorView> sources;
  sources.reserve(recipe.sources.size());
  for (const auto& source : recipe.sources) {
    sources.emplace_back(source ? inputs[*source].view() : TensorView{});
  }
  return sources;
}

GraphCase::Call GraphCase::call(const graph::Program& program, Index batch) const {
  Call call;
  call.symbols = {batch};
  const graph::Sizes::Values sizes = graph.sizes.evaluate(call.symbols);
  Random random(batch);
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const graph::Tensor& wanted = graph[graph.inputs[i].value];
    const Dims shape = sizes[wanted.shape];
    Values values = random.values(element_count(shape), distributions_[i].deviation);
    for (double& value : values) value += distributions_[i].mean;
    call.inputs.push_back(random.output(shape, wanted.type).assign(values));
    call.input_views.emplace_back(program.reads(i) ? call.inputs[i].view() : TensorView{});
  }
  for (const graph::Recipe& recipe : program.graph().recipes) {
    call.packed.push_back(recipe.pack(call.sources_of(recipe)));
  }
  for (const Value output : graph.outputs) {
    call.outputs.push_back(random.output(sizes[graph[output].shape], graph[output].type));
    call.output_views.push_back(call.outputs.back().view());
  }
  return call;
}

std::vector<Values> GraphCase::run(const graph::Program& program, Index batch,
                                   const Context& context) const {
  const Call tensors = call(program, batch);
  program.run(tensors.arguments(), context);
  std::vector<Values> results;
  for (const Tensor& output : tensors.outputs) {
    EXPECT_TRUE(output.written_exactly()) << describe(output);
    results.push_back(output.values());
  }
  return results;
}

std::vector<std::string> GraphCase::steps(const graph::Program& program) const {
  std::vector<std::string> operations;
  for (const StepTime& step : program.profile(call(program, 2).arguments())) {
    if (!step.label.starts_with("output")) operations.push_back(step.operation);
  }
  return operations;
}

void GraphCase::expect_unfused_outputs(const graph::Program& program, Index batch, double tolerance,
                                       const Context& context) const {
  const std::vector<Values> expected =
      run(graph::Program(graph, graph::Program::Fusion::none), batch, context);
  const std::vector<Values> actual = run(program, batch, context);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(is_close(actual[i], expected[i], tolerance, 1)) << "output " << i;
  }
}

void build_every_layer(GraphCase& g) {
  const graph::Value image = g.batch_norm(g.conv(g.input({-1, 16, 8, 8}), 32, 3));
  const graph::Value steps = g.permute(g.reshape(image, {-1, 32, 64}), {1, 0, 2});
  const RnnSpec spec{.input_size = 64, .hidden_size = 48};
  const graph::Value states = g.add(
      graph::RnnOp{spec},
      {steps, graph::absent, graph::absent, g.weight({192, 64}, 0.1), g.weight({192, 48}, 0.1)},
      {32, -1, 48});
  g.output(g.apply(Function::multiply, {g.linear(states, 200), g.linear(states, 200)}));
}

}  // namespace treadle::test
