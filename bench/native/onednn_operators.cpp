// oneDNN's norms, softmax, pooling and activations. They leave the layout to their caller, so the
// harness asks for each in turn.
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "onednn.hpp"
#include "operator_call.hpp"

namespace bench {
namespace {

using dnnl::algorithm;
using dnnl::prop_kind;

Descriptor plain(const Argument& tensor) { return {tensor.shape(), Type::f32, tensor.strides()}; }

/// `block` channels lie side by side. 0 keeps the harness's layout, and 1 is channels first.
Descriptor in_blocks(const Argument& image, std::int64_t block) {
  if (block == 0) return plain(image);
  if (block == 1) return {image.shape(), Type::f32, dnnl::memory::dims{}};
  constexpr Layout of_8[] = {Layout::nCw8c, Layout::nChw8c, Layout::nCdhw8c};
  constexpr Layout of_16[] = {Layout::nCw16c, Layout::nChw16c, Layout::nCdhw16c};
  return {image.shape(), Type::f32, (block == 8 ? of_8 : of_16)[image.rank - 3]};
}

dnnl::normalization_flags flags_of(const OperatorCall& call) {
  using enum dnnl::normalization_flags;
  dnnl::normalization_flags flags = call.kind() == "rms_norm" ? rms_norm : none;
  if (call.find("weight") != nullptr) flags |= use_scale;
  if (call.find("bias") != nullptr) flags |= use_shift;
  if (call.find("mean") != nullptr) flags |= use_global_stats;
  if (call.flag("relu")) flags |= fuse_norm_relu;
  return flags;
}

class OnednnOperator : public OnednnJob {
 public:
  explicit OnednnOperator(const OperatorCall& call)
      : block_(call.integer("block")),
        input_(in_blocks(call["input"], block_)),
        output_(in_blocks(call["output"], block_)),
        propagation_(call.flag("trains") ? prop_kind::forward_training
                                         : prop_kind::forward_inference) {
    const std::string_view kind = call.kind();
    if (kind == "batch_norm") {
      set_up_norm<dnnl::batch_normalization_forward, dnnl::batch_normalization_backward>(call);
    } else if (kind == "group_norm") {
      set_up_norm<dnnl::group_normalization_forward, dnnl::group_normalization_backward>(
          call, call.integer("groups"));
    } else if (kind.ends_with("_norm")) {
      set_up_norm<dnnl::layer_normalization_forward, dnnl::layer_normalization_backward>(call);
    } else if (kind.ends_with("softmax")) {
      set_up_softmax(call);
    } else if (kind.ends_with("_pool")) {
      set_up_pool(call);
    } else {
      set_up_eltwise(call);
    }
    reorder_weights();
    if (call.is_backward()) run_first_stage_once();
  }

 private:
  template <class Forward, class Backward>
  void set_up_norm(const OperatorCall& call, auto... groups) {
    const float epsilon = call.real("epsilon");
    const typename Forward::primitive_desc forward(engine(), propagation_, input_, output_,
                                                   groups..., epsilon, flags_of(call), attributes_);
    append_stage(forward, call);
    if (!call.is_backward()) return;
    const bool has_weights = call.find("weight") != nullptr || call.find("bias") != nullptr;
    append_stage(typename Backward::primitive_desc(
                     engine(), has_weights ? prop_kind::backward : prop_kind::backward_data, input_,
                     output_, input_, groups..., epsilon, flags_of(call), forward, attributes_),
                 call);
  }

  void set_up_softmax(const OperatorCall& call) {
    const auto kind =
        call.kind() == "softmax" ? algorithm::softmax_accurate : algorithm::softmax_log;
    const int axis = static_cast<int>(call.integer("axis"));
    const dnnl::softmax_forward::primitive_desc forward(engine(), propagation_, kind, input_,
                                                        output_, axis, attributes_);
    append_stage(forward, call);
    if (!call.is_backward()) return;
    append_stage(dnnl::softmax_backward::primitive_desc(engine(), kind, input_, output_, output_,
                                                        axis, forward, attributes_),
                 call);
  }

  void set_up_pool(const OperatorCall& call) {
    using enum algorithm;
    const algorithm average =
        call.flag("counts_padding") ? pooling_avg_include_padding : pooling_avg_exclude_padding;
    const algorithm kind = call.kind() == "max_pool" ? pooling_max : average;
    const auto stride = call.integers("stride");
    const auto kernel = call.integers("kernel");
    const auto padding = call.integers("padding");
    const auto padding_end = call.integers("padding_end");
    auto gaps = call.integers("dilation");
    for (std::int64_t& dilation : gaps) --dilation;
    const dnnl::pooling_forward::primitive_desc forward(engine(), propagation_, kind, input_,
                                                        output_, stride, kernel, gaps, padding,
                                                        padding_end, attributes_);
    append_stage(forward, call);
    if (!call.is_backward()) return;
    append_stage(
        dnnl::pooling_backward::primitive_desc(engine(), kind, input_, output_, stride, kernel,
                                               gaps, padding, padding_end, forward, attributes_),
        call);
  }

  /// Tanh and the sigmoid take their gradients from the output, which spares an exponential.
  void set_up_eltwise(const OperatorCall& call) {
    using enum algorithm;
    struct Function {
      algorithm kind;
      float alpha = 0;
      float beta = 0;
    };
    const std::map<std::string_view, Function> functions = {
        {"relu", {eltwise_relu}},
        {"leaky_relu", {eltwise_relu, call.real("alpha")}},
        {"clamp", {eltwise_clip_v2, call.real("alpha"), call.real("beta")}},
        {"gelu", {eltwise_gelu_erf}},
        {"gelu_tanh", {eltwise_gelu_tanh}},
        {"silu", {eltwise_swish, 1}},
        {"tanh", {eltwise_tanh_use_dst_for_bwd}},
        {"sigmoid", {eltwise_logistic_use_dst_for_bwd}},
        {"hardswish", {eltwise_hardswish, 1.0F / 6, 0.5F}},
        {"hardsigmoid", {eltwise_hardsigmoid, 1.0F / 6, 0.5F}}};
    const auto [kind, alpha, beta] = functions.at(call.kind());
    const dnnl::eltwise_forward::primitive_desc forward(engine(), propagation_, kind, input_,
                                                        output_, alpha, beta, attributes_);
    append_stage(forward, call);
    if (!call.is_backward()) return;
    append_stage(dnnl::eltwise_backward::primitive_desc(engine(), kind, input_, output_, input_,
                                                        alpha, beta, forward, attributes_),
                 call);
  }

  /// Each role that the primitive has gets the call's tensor, or else memory of its own.
  void append_stage(const dnnl::primitive_desc& chosen, const OperatorCall& call) {
    detail = chosen.impl_info_str();
    // It would only be slower there than on a plain layout.
    if (block_ > 1 && detail.starts_with("ref")) throw std::runtime_error("no code for the blocks");
    append(chosen);
    constexpr std::pair<int, std::string_view> roles[] = {{DNNL_ARG_SRC, "input"},
                                                          {DNNL_ARG_SCALE, "weight"},
                                                          {DNNL_ARG_SHIFT, "bias"},
                                                          {DNNL_ARG_MEAN, "mean"},
                                                          {DNNL_ARG_VARIANCE, "variance"},
                                                          {DNNL_ARG_WORKSPACE, "workspace"},
                                                          {DNNL_ARG_DST, "output"},
                                                          {DNNL_ARG_DIFF_DST, "output_gradient"},
                                                          {DNNL_ARG_DIFF_SRC, "input_gradient"},
                                                          {DNNL_ARG_DIFF_SCALE, "weight_gradient"},
                                                          {DNNL_ARG_DIFF_SHIFT, "bias_gradient"}};
    for (const auto& [role, name] : roles) {
      const Descriptor layout = chosen.query_md(dnnl::query::exec_arg_md, role);
      const Argument* tensor = call.find(name);
      if (layout.is_zero() || rebind(role)) continue;
      if (tensor == nullptr) {
        bind(role, layout, DNNL_MEMORY_ALLOCATE);
      } else if (name == "output" || (name.ends_with("_gradient") && role != DNNL_ARG_DIFF_DST)) {
        bind_result(role, plain(*tensor), tensor->data, layout);
      } else {
        bind_input(role, plain(*tensor), tensor->data, layout);
      }
    }
  }

  std::int64_t block_;
  Descriptor input_, output_;
  prop_kind propagation_;
  dnnl::primitive_attr attributes_ = default_attributes();
};

}  // namespace

BENCH_API Job* bench_onednn_operator(const OperatorCall* call) {
  return make_job<OnednnOperator>(*call);
}

}  // namespace bench
