// oneDNN's convolution, with the algorithm and every layout left to its own choice.
#include <cstdint>
#include <string>

#include "conv_call.hpp"
#include "onednn.hpp"

namespace bench {
namespace {

Descriptor channels_last(const Sizes& shape, Type type) {
  return {shape, type, channels_last_strides(shape)};
}

Descriptor any(const Descriptor& plain) {
  return {plain.get_dims(), plain.get_data_type(), Layout::any};
}

/// oneDNN gives the groups an axis of their own.
Descriptor weight_of(const ConvCall& call) {
  Sizes shape = call.weight_shape();
  Sizes strides = channels_last_strides(shape);
  if (call.groups > 1) {
    shape[0] /= call.groups;
    strides.insert(strides.begin(), shape[0] * strides[0]);
    shape.insert(shape.begin(), call.groups);
  }
  return {shape, Types(call.precision).weight, strides};
}

/// A convolution in oneDNN's terms.
struct Geometry {
  explicit Geometry(const ConvCall& call)
      : input(channels_last(call.input_shape(), Types(call.precision).input)),
        weight(weight_of(call)),
        output(channels_last(call.output_shape(), Type::f32)),
        stride(call.each(&ConvAxis::stride)),
        gaps(call.each(&ConvAxis::dilation)),
        padding(call.each(&ConvAxis::padding)),
        padding_end(call.each(&ConvAxis::padding_end)) {
    for (std::int64_t& dilation : gaps) --dilation;
  }

  Descriptor input, weight, output;
  Sizes stride, gaps, padding, padding_end;
};

constexpr dnnl::algorithm automatic = dnnl::algorithm::convolution_auto;

class OnednnConv : public OnednnJob {
 public:
  explicit OnednnConv(const ConvCall& call) {
    const auto [input, weight, output, stride, gaps, padding, padding_end] = Geometry(call);
    const Descriptor bias({call.out_channels}, Type::f32, Layout::a);
    const dnnl::convolution_forward::primitive_desc chosen(
        engine(), dnnl::prop_kind::forward_inference, automatic, any(input), any(weight), bias,
        any(output), stride, gaps, padding, padding_end, default_attributes(call.precision));
    append(chosen, call.precision);
    bind_input(DNNL_ARG_SRC, input, call.input, chosen.src_desc());
    bind_weights(DNNL_ARG_WEIGHTS, weight, call.weight, chosen.weights_desc());
    bind(DNNL_ARG_BIAS, bias, call.bias);
    bind_result(DNNL_ARG_DST, output, call.output, chosen.dst_desc());
    reorder_weights();
    detail = chosen.impl_info_str();
  }
};

class OnednnConvGradients : public OnednnJob {
 public:
  explicit OnednnConvGradients(const ConvCall& call) {
    const auto [input, weight, output, stride, gaps, padding, padding_end] = Geometry(call);
    const dnnl::convolution_forward::primitive_desc forward(
        engine(), dnnl::prop_kind::forward_training, automatic, any(input), any(weight),
        any(output), stride, gaps, padding, padding_end);

    const dnnl::convolution_backward_data::primitive_desc to_input(
        engine(), automatic, any(input), any(weight), any(output), stride, gaps, padding,
        padding_end, forward, default_attributes());
    append(to_input);
    bind_input(DNNL_ARG_DIFF_DST, output, call.output_gradient, to_input.diff_dst_desc());
    bind_weights(DNNL_ARG_WEIGHTS, weight, call.weight, to_input.weights_desc());
    bind_result(DNNL_ARG_DIFF_SRC, input, call.input_gradient, to_input.diff_src_desc());

    const dnnl::convolution_backward_weights::primitive_desc to_weight(
        engine(), automatic, any(input), any(weight), any(output), stride, gaps, padding,
        padding_end, forward, default_attributes());
    append(to_weight);
    bind_input(DNNL_ARG_DIFF_DST, output, call.output_gradient, to_weight.diff_dst_desc());
    bind_input(DNNL_ARG_SRC, input, call.input, to_weight.src_desc());
    bind_result(DNNL_ARG_DIFF_WEIGHTS, weight, call.weight_gradient, to_weight.diff_weights_desc());

    reorder_weights();
    detail = std::string(to_input.impl_info_str()) + ", " + to_weight.impl_info_str();
  }
};

}  // namespace

BENCH_API Job* bench_onednn_conv(const ConvCall* call) { return make_job<OnednnConv>(*call); }

BENCH_API Job* bench_onednn_conv_gradients(const ConvCall* call) {
  return make_job<OnednnConvGradients>(*call);
}

}  // namespace bench
