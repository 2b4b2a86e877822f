#include "jobs.hpp"

#include <cstring>
#include <utility>

#include "conv_case.hpp"
#include "onnx_writer.hpp"
#include "rnn_case.hpp"
#include "support/compare.hpp"
#include "treadle/matmul.hpp"

namespace treadle::test {
namespace {

template <class Operator, class Case>
Job forward_job(std::string name, const Case& layer) {
  const Tensor output(layer.output_shape());
  const auto run = [=](const Context& context) {
    const Operator op(layer.spec);
    op.forward(layer.input.view(), op.pack(layer.weight.view(), layer.bias.view(), context),
               output.view(), context);
  };
  return {std::move(name), run, {output}};
}

template <class Operator, class Case>
Job backward_job(std::string name, const Case& pass) {
  return {
      std::move(name),
      [=](const Context& context) { Operator(pass.layer.spec).backward(pass.tensors(), context); },
      {pass.input_gradient, pass.weight_gradient, pass.bias_gradient, pass.residual_gradient}};
}

Job matmul_job(Random& random) {
  const Tensor left = random.input({3, random.between(20, 40), 50}, random.type());
  const Tensor right = random.input({3, 50, 70}, random.type());
  const Tensor output(Matmul::output_shape(left.shape(), right.shape()));
  const auto run = [=](const Context& context) {
    Matmul().forward(left.view(), right.view(), output.view(), context);
  };
  return {"matmul", run, {output}};
}

void add_conv_jobs(Random& random, std::vector<Job>& jobs) {
  using enum ConvAlgorithm;
  for (const ConvAlgorithm algorithm : {direct, depthwise, winograd}) {
    const Index channels = random.between(12, 24);
    const ConvSpec spec{.in_channels = channels,
                        .out_channels = channels,
                        .kernel = {3, 3},
                        .groups = algorithm == depthwise ? channels : 1,
                        .algorithm = algorithm};
    const ConvCase layer(random, {spec, {2, channels, 14, 15}}, ImageLayout::mixed);
    jobs.push_back(forward_job<Conv>("conv forward", layer));
    jobs.push_back(backward_job<Conv>("conv backward", ConvBackwardCase(random, layer)));
  }
}

void add_rnn_jobs(Random& random, std::vector<Job>& jobs) {
  RnnCase layer(random, {Cell::lstm, 20, random.between(24, 40), 0, 2, true}, {9, 5});
  layer.forward(Form::plain);
  const auto weights = layer.weight_views();
  const auto forward = [=](const Context& context) {
    const Rnn rnn(layer.spec);
    rnn.forward(layer.inputs[0].view(), rnn.pack(weights, context), layer.outputs[0].view(),
                context, layer.extras());
  };
  jobs.push_back({"rnn forward", forward, {layer.outputs.begin(), layer.outputs.end()}});

  const auto backward = [=, gradients = layer.weight_gradient_views()](const Context& context) {
    RnnGradients tensors = layer.gradients();
    tensors.weights = weights;
    tensors.weight_gradients = gradients;
    Rnn(layer.spec).backward(tensors, context);
  };
  jobs.push_back({"rnn backward",
                  backward,
                  {layer.input_gradients[0], layer.weight_gradients[0][hidden_weight],
                   layer.weight_gradients[3][input_weight]}});
}

Job compile_job(Random& random) {
  GraphCase g(random);
  build_every_layer(g);
  const graph::Program program(g.graph);
  const GraphCase::Call call = g.call(program, 1);
  std::vector<std::vector<ConstTensorView>> sources;
  for (const graph::Recipe& recipe : program.graph().recipes) {
    sources.push_back(call.sources_of(recipe));
  }
  const auto run = [=, source = g.graph](const Context& context) {
    const graph::Program compiled(source);
    std::vector<PackedWeights> packed;
    for (const graph::Recipe& recipe : compiled.graph().recipes) {
      packed.push_back(recipe.pack(sources[packed.size()]));
    }
    graph::Arguments arguments = call.arguments();
    arguments.packed = packed;
    compiled.run(arguments, context);
  };
  return {"compile", run, call.outputs};
}

void add_quantized_jobs(Random& random, std::vector<Job>& jobs) {
  for (const Quantize quantize : {Quantize::int8, Quantize::int4}) {
    const LinearSpec spec{.in_features = 200, .out_features = 150, .quantize = quantize};
    jobs.push_back(linear_job(random, spec, random.between(30, 60)));
  }
  const ConvSpec spec{
      .in_channels = 48, .out_channels = 64, .kernel = {3, 3}, .quantize = Quantize::int8};
  const ConvCase layer(random, {spec, {2, 48, 9, 8}}, ImageLayout::mixed);
  jobs.push_back(forward_job<Conv>("int8 conv forward", layer));
}

/// `model(context)` gives an `onnx::Recurrence` of that width.
template <class GetModel>
Job recurrence_job(std::string name, Random& random, Index rows, Index width, GetModel model) {
  const Tensor state = random.input({rows, width}, DataType::f32);
  const Tensor next({rows, width});
  onnx::Integers ids(rows);
  for (Index& id : ids) id = random.between(0, onnx::Recurrence::words - 1);
  const auto run = [=](const Context& context) {
    Session session(model(context));
    const ConstTensorView output = session.run({state.view(), {ids.data(), {rows}}}, context)[0];
    std::memcpy(next.view().data, output.data, rows * width * sizeof(float));
  };
  return {std::move(name), run, {next}};
}

Job load_job(Random& random, Quantize quantize) {
  constexpr Index width = 96;
  const auto load = [=, file = onnx::Recurrence(width).file](const Context& context) {
    return onnx::loaded(file, {.quantize = quantize}, context);
  };
  return recurrence_job("load", random, 70, width, load);
}

}  // namespace

void Job::erase() {
  for (Tensor& result : results) result.erase();
}

Values Job::values() const {
  Values joined;
  for (const Tensor& result : results) {
    const Values part = result.values();
    joined.insert(joined.end(), part.begin(), part.end());
  }
  return joined;
}

Values Job::outcome(const Context& context) {
  erase();
  run(context);
  return values();
}

Job linear_job(Random& random, const LinearSpec& spec, Index rows) {
  return forward_job<Linear>("linear forward", LinearCase(random, spec, rows));
}

Job program_job(const GraphCase& g, const graph::Program& program, Index batch) {
  const GraphCase::Call call = g.call(program, batch);
  return {"program", [=](const Context& context) { program.run(call.arguments(), context); },
          call.outputs};
}

Job session_job(Random& random, const Model& model, Index rows) {
  return recurrence_job("session", random, rows, model.inputs()[0].shape[1].size,
                        [=](const Context&) { return model; });
}

std::vector<Job> every_job(Random& random) {
  const LinearSpec spec{random.between(64, 128), 100, random.activation()};
  const BackwardCase pass(random, {random, spec, 40}, BackwardCase::all, false);
  std::vector jobs{linear_job(random, spec, 40),
                   backward_job<Linear>("linear backward", pass),
                   matmul_job(random),
                   compile_job(random),
                   load_job(random, Quantize::none),
                   load_job(random, Quantize::int8)};
  add_quantized_jobs(random, jobs);
  for (Job& job : operator_jobs(random)) jobs.push_back(std::move(job));
  add_conv_jobs(random, jobs);
  add_rnn_jobs(random, jobs);
  return jobs;
}

CheckedJobs::CheckedJobs(std::vector<Job> jobs) : jobs_(std::move(jobs)) {
  for (Job& job : jobs_) expected_.push_back(job.outcome({.threads = 1}));
}

void CheckedJobs::expect_same(const Context& context) {
  for (std::size_t i = 0; i < jobs_.size(); ++i) {
    EXPECT_TRUE(same_bits(jobs_[i].outcome(context), expected_[i])) << jobs_[i].name;
  }
}

}  // namespace treadle::test
