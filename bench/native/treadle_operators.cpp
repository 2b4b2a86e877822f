// Treadle's operators without packed weights, with scratch given beforehand.
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <string_view>
#include <vector>

#include "job.hpp"
#include "operator_call.hpp"
#include "treadle/treadle.hpp"

namespace bench {
namespace {

using treadle::Activation;
using treadle::Context;
using treadle::DataType;
using treadle::Dims;
using treadle::TensorView;

/// Not given, if the call lacks it.
TensorView view(const OperatorCall& call, std::string_view name) {
  const Argument* found = call.find(name);
  if (found == nullptr) return {};
  return {found->data, found->is_integer ? DataType::s64 : DataType::f32, Dims(found->shape()),
          Dims(found->strides())};
}

struct alignas(64) CacheLine {
  float values[16];
};

class OperatorJob : public Job {
 public:
  explicit OperatorJob(const OperatorCall& call)
      : input_(view(call, "input")),
        output_(view(call, "output")),
        output_gradient_(view(call, "output_gradient")),
        input_gradient_(view(call, "input_gradient")),
        pass_(call.is_backward() ? treadle::Pass::backward : treadle::Pass::forward),
        trains_(call.flag("trains")) {
    const std::string_view kind = call.kind();
    if (kind.ends_with("_norm")) {
      set_up_norm(call);
    } else if (kind.ends_with("softmax")) {
      set_up_softmax(call);
    } else if (kind.ends_with("_pool")) {
      set_up_pool(call);
    } else if (kind == "attention") {
      set_up_attention(call);
    } else if (kind == "embedding") {
      set_up_embedding(call);
    } else {
      set_up_elementwise(call);
    }
    if (call.is_backward()) forward_({});
  }

  void run(std::int64_t calls) override {
    const auto& step = pass_ == treadle::Pass::backward ? backward_ : forward_;
    const Context context{.scratch = scratch_};
    for (std::int64_t call = 0; call < calls; ++call) step(context);
  }

 private:
  void set_up_norm(const OperatorCall& call) {
    using enum treadle::NormKind;
    const std::map<std::string_view, treadle::NormKind> kinds = {
        {"layer_norm", layer}, {"rms_norm", rms}, {"group_norm", group}, {"batch_norm", batch}};
    const treadle::Norm norm({.kind = kinds.at(call.kind()),
                              .epsilon = call.real("epsilon"),
                              .groups = call.integer("groups"),
                              .activation = call.flag("relu") ? Activation::relu() : Activation{},
                              .uses_running_statistics = call.find("mean") != nullptr});
    const treadle::Weights weights{view(call, "weight"), view(call, "bias")};
    const Dims statistics = norm.statistics_shape(input_.shape);
    const treadle::NormExtras extras{
        .mean = norm.spec().kind == rms ? TensorView{} : saved(statistics),
        .inverse_deviation = saved(statistics),
        .running_mean = view(call, "mean"),
        .running_variance = view(call, "variance")};
    const treadle::NormGradients tensors{.output_gradient = output_gradient_,
                                         .input = input_,
                                         .weight = weights.weight,
                                         .bias = weights.bias,
                                         .mean = extras.mean,
                                         .inverse_deviation = extras.inverse_deviation,
                                         .input_gradient = input_gradient_,
                                         .weight_gradient = view(call, "weight_gradient"),
                                         .bias_gradient = view(call, "bias_gradient")};
    scratch_.resize(norm.scratch_bytes(input_.shape, workers_, pass_));
    forward_ = [=, this](const Context& context) {
      norm.forward(input_, weights, output_, context, extras);
    };
    backward_ = [=](const Context& context) { norm.backward(tensors, context); };
  }

  void set_up_softmax(const OperatorCall& call) {
    const treadle::Softmax softmax({.logarithm = call.kind() == "log_softmax",
                                    .axis = static_cast<int>(call.integer("axis"))});
    scratch_.resize(softmax.scratch_bytes(input_.shape, workers_, pass_));
    forward_ = [=, this](const Context& context) { softmax.forward(input_, output_, context); };
    backward_ = [=, this](const Context& context) {
      softmax.backward(output_gradient_, output_, input_gradient_, context);
    };
  }

  void set_up_pool(const OperatorCall& call) {
    const bool is_max = call.kind() == "max_pool";
    const treadle::Pool pool({.kind = is_max ? treadle::PoolKind::max : treadle::PoolKind::average,
                              .kernel = Dims(call.integers("kernel")),
                              .stride = Dims(call.integers("stride")),
                              .dilation = is_max ? Dims(call.integers("dilation")) : Dims{},
                              .padding = Dims(call.integers("padding")),
                              .ceil_mode = call.flag("ceil_mode"),
                              .counts_padding = call.flag("counts_padding")});
    TensorView indices;
    if (is_max && trains_) {
      indices = {saved(output_.shape).data, DataType::s32, output_.shape, output_.strides};
    }
    scratch_.resize(pool.scratch_bytes(input_.shape, workers_, pass_));
    forward_ = [=, this](const Context& context) {
      pool.forward(input_, output_, context, indices);
    };
    backward_ = [=, this](const Context& context) {
      pool.backward(output_gradient_, indices, input_gradient_, context);
    };
  }

  void set_up_elementwise(const OperatorCall& call) {
    using enum Activation::Kind;
    const std::map<std::string_view, Activation> activations = {
        {"relu", {.kind = relu}},
        {"leaky_relu", {.kind = leaky_relu, .slope = call.real("alpha")}},
        {"clamp", Activation::clamp(call.real("alpha"), call.real("beta"))},
        {"gelu", {.kind = gelu}},
        {"gelu_tanh", {.kind = gelu_tanh}},
        {"silu", {.kind = silu}},
        {"tanh", {.kind = tanh}},
        {"sigmoid", {.kind = sigmoid}},
        {"hardswish", {.kind = hardswish}},
        {"hardsigmoid", {.kind = hardsigmoid}}};
    const treadle::Elementwise elementwise({.activation = activations.at(call.kind())});
    scratch_.resize(elementwise.scratch_bytes(workers_));
    forward_ = [=, this](const Context& context) { elementwise.forward(input_, output_, context); };
    backward_ = [=, this](const Context& context) {
      elementwise.backward(output_gradient_, input_, input_gradient_, context);
    };
  }

  void set_up_attention(const OperatorCall& call) {
    const treadle::Attention attention({.causal = call.flag("causal")});
    const TensorView query = view(call, "query");
    const treadle::AttentionExtras extras{
        .log_sum_exp = saved({query.shape[0], query.shape[1], query.shape[2]})};
    const treadle::AttentionGradients tensors{.output_gradient = output_gradient_,
                                              .query = query,
                                              .key = view(call, "key"),
                                              .value = view(call, "value"),
                                              .output = output_,
                                              .log_sum_exp = extras.log_sum_exp,
                                              .query_gradient = view(call, "query_gradient"),
                                              .key_gradient = view(call, "key_gradient"),
                                              .value_gradient = view(call, "value_gradient")};
    scratch_.resize(attention.scratch_bytes(query.shape, tensors.key.shape, tensors.value.shape,
                                            workers_, pass_));
    forward_ = [=, this](const Context& context) {
      attention.forward(query, tensors.key, tensors.value, output_, context, extras);
    };
    backward_ = [=](const Context& context) { attention.backward(tensors, context); };
  }

  void set_up_embedding(const OperatorCall& call) {
    const treadle::Embedding embedding;
    const TensorView indices = view(call, "indices");
    const TensorView weight = view(call, "weight");
    const TensorView weight_gradient = view(call, "weight_gradient");
    scratch_.resize(embedding.scratch_bytes(indices.shape, weight.shape, workers_, pass_));
    forward_ = [=, this](const Context& context) {
      embedding.forward(indices, weight, output_, context);
    };
    backward_ = [=, this](const Context& context) {
      embedding.backward(output_gradient_, indices, weight_gradient, context);
    };
  }

  /// Room for what a forward pass leaves to the backward one. It is not given in inference.
  TensorView saved(const Dims& shape) {
    if (!trains_) return {};
    const auto count = std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
    return {saved_.emplace_back(count / 16 + 1).front().values, shape};
  }

  TensorView input_, output_, output_gradient_, input_gradient_;
  treadle::Pass pass_;
  bool trains_;
  int workers_ = treadle::worker_count();
  std::function<void(const Context&)> forward_, backward_;
  std::vector<std::vector<CacheLine>> saved_;
  std::vector<std::byte> scratch_;
};

}  // namespace

BENCH_API Job* bench_operator(const OperatorCall* call) { return make_job<OperatorJob>(*call); }

}  // namespace bench
