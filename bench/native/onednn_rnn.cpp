// oneDNN's LSTM and GRU in f32, as a chain of primitives that each hold one or more layers.
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "onednn.hpp"
#include "rnn_call.hpp"

namespace bench {
namespace {

struct Descriptors {
  Descriptor input, output, hidden, cell, input_weight, hidden_weight, bias, projection;
};

Descriptors describe(const RnnCall& call) {
  const auto stacked = [&](dnnl::memory::dims sizes, Layout layout) {
    sizes.insert(sizes.begin(), {call.layers, call.directions});
    return Descriptor(sizes, Type::f32, layout);
  };
  const std::int64_t units = call.hidden_size;
  const std::int64_t width = call.width();
  const bool projected = call.projection_size != 0;
  return {.input = {{call.steps, call.batch, call.input_size}, Type::f32, Layout::tnc},
          .output = {{call.steps, call.batch, call.directions * width}, Type::f32, Layout::tnc},
          .hidden = stacked({call.batch, width}, Layout::ldnc),
          .cell = stacked({call.batch, units}, Layout::ldnc),
          .input_weight = stacked({call.input_size, call.gates(), units}, Layout::ldigo),
          .hidden_weight = stacked({width, call.gates(), units}, Layout::ldigo),
          .bias = stacked({4, units}, Layout::ldgo),
          .projection = projected ? stacked({units, width}, Layout::ldio) : Descriptor()};
}

Descriptor any_layout(const Descriptor& plain) {
  return plain.is_zero() ? plain : Descriptor(plain.get_dims(), Type::f32, Layout::any);
}

class OnednnRnn : public OnednnJob {
 public:
  explicit OnednnRnn(std::span<const RnnCall> chain) {
    for (const RnnCall& call : chain) add(call);
    reorder_weights();
  }

 private:
  dnnl::rnn_primitive_desc_base choose(const RnnCall& call, const Descriptors& plain) const {
    constexpr auto inference = dnnl::prop_kind::forward_inference;
    const auto direction = call.directions == 2 ? dnnl::rnn_direction::bidirectional_concat
                                                : dnnl::rnn_direction::unidirectional_left2right;
    const Descriptor input_weight = any_layout(plain.input_weight);
    const Descriptor hidden_weight = any_layout(plain.hidden_weight);
    if (call.gru) {
      return dnnl::lbr_gru_forward::primitive_desc(
          engine(), inference, direction, plain.input, plain.hidden, input_weight, hidden_weight,
          plain.bias, plain.output, plain.hidden, default_attributes());
    }
    const Descriptor no_peephole;
    return dnnl::lstm_forward::primitive_desc(
        engine(), inference, direction, plain.input, plain.hidden, plain.cell, input_weight,
        hidden_weight, no_peephole, any_layout(plain.projection), plain.bias, plain.output,
        plain.hidden, plain.cell, default_attributes());
  }

  void add(const RnnCall& call) {
    const Descriptors plain = describe(call);
    const dnnl::rnn_primitive_desc_base chosen = choose(call, plain);
    append(chosen);
    if (!detail.empty()) detail += ", then ";
    detail += std::to_string(call.layers) + " x " + chosen.impl_info_str();

    const RnnWeightData& weights = *call.weights;
    bind(DNNL_ARG_SRC_LAYER, plain.input, call.input);
    bind(DNNL_ARG_DST_LAYER, plain.output, call.output);
    bind(DNNL_ARG_SRC_ITER, plain.hidden, call.initial_hidden);
    bind(DNNL_ARG_DST_ITER, plain.hidden, call.final_hidden);
    bind(DNNL_ARG_BIAS, plain.bias, weights.input_bias);
    bind_weights(DNNL_ARG_WEIGHTS_LAYER, plain.input_weight, weights.input_weight,
                 chosen.weights_layer_desc());
    bind_weights(DNNL_ARG_WEIGHTS_ITER, plain.hidden_weight, weights.hidden_weight,
                 chosen.weights_iter_desc());
    if (!call.gru) {
      bind(DNNL_ARG_SRC_ITER_C, plain.cell, call.initial_cell);
      bind(DNNL_ARG_DST_ITER_C, plain.cell, call.final_cell);
    }
    if (call.projection_size != 0) {
      bind_weights(DNNL_ARG_WEIGHTS_PROJECTION, plain.projection, weights.projection,
                   chosen.weights_projection_desc());
    }
  }
};

}  // namespace

BENCH_API Job* bench_onednn_rnn(const RnnCall* chain, std::size_t count) {
  return make_job<OnednnRnn>(std::span(chain, count));
}

}  // namespace bench
