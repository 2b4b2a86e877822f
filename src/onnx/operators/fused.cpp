// ONNX Runtime's fused operators on floats, but for attention. They are spelled out here, and the
// passes fuse them in their own way.
#include "onnx/operators/integer_layers.hpp"
#include "onnx/operators/products.hpp"

namespace treadle::onnx {
namespace {

constexpr float default_epsilon = 1e-12F;

Expr normalised(const Call& c, bool centres, const Expr& x, const Expr& weight, const Expr& bias) {
  const NormSpec spec{centres ? NormKind::layer : NormKind::rms,
                      c.real("epsilon", default_epsilon)};
  return c.builder().add(spec, {x, weight, bias});
}

template <bool Centres>
Expr skip_layer_norm(Call& c) {
  const Expr total = with_bias(c, 0, c.optional(Centres ? 4 : 3)) + c[1];
  c.set(3, total);
  if (c.wants(1) || c.wants(2)) {
    const Expr wide = cast(total, DataType::f32);
    const Expr centre = mean(wide, {-1});
    if (Centres) c.set(1, centre);
    const Expr variance = mean(power(Centres ? wide - centre : wide, 2), {-1});
    c.set(2, power(variance + c.real("epsilon", default_epsilon), -0.5));
  }
  return normalised(c, Centres, total, c[2], Centres ? c.optional(3) : Expr());
}

Expr embed_layer_norm(Call& c) {
  const Expr& words = c[0];
  if (words.rank() != 2)
    fail("input_ids has shape ", hints_of(words.shape()), ", expected a batch and positions");
  if (!c.optional(1) != !c.optional(4))
    refuse("segment_ids and segment_embedding are expected together");
  const Expr positions = c.optional(8) ? c[8] : iota(c.builder(), words.size(1));
  Expr total = take(c[2], words, 0) + take(c[3], positions, 0);
  if (c.optional(1)) total = total + take(c[4], c[1], 0);
  const Expr mask = c.optional(7) ? c[7] : filled_like(words, words.shape(), 0);
  c.set(1, flatten(sum(cast(equal(mask, number_like(mask, 1)), DataType::s32), {1})));
  c.set(2, total);
  return normalised(c, true, total, c[5], c[6]);
}

Expr fused_matmul(Call& c) {
  const auto factor = [&](std::size_t index, std::string_view name) {
    Expr x = c[index];
    if (x.rank() < 2) return x;
    if (c.integer(join("transBatch", name), 0) != 0) x = move_axis(x, 0, -2);
    return c.integer(join("trans", name), 0) != 0 ? transpose(x) : x;
  };
  return matmul(c, factor(0, "A"), factor(1, "B")) * c.real("alpha", 1);
}

Expr with_activation(const Call& c, const Expr& x, const std::vector<float>& parameters) {
  const std::string_view name = c.string("activation", "");
  const auto parameter = [&](std::size_t index) {
    if (index >= parameters.size()) refuse("the activation ", name, " lacks a parameter");
    return parameters[index];
  };
  if (name == "Relu") return activate(x, Activation::relu());
  if (name == "Tanh") return activate(x, Activation::tanh());
  if (name == "Sigmoid") return activate(x, Activation::sigmoid());
  if (name == "LeakyRelu") return leaky_relu(x, parameter(0));
  if (name == "HardSigmoid") return hard_sigmoid(x, parameter(0), parameter(1));
  return name == "Clip" ? activate(x, Activation::clamp(parameter(0), parameter(1))) : x;
}

Expr fused_gemm(Call& c) {
  std::vector<float> parameters = c.reals("activation_alpha");
  if (!parameters.empty() && c.has("activation_beta"))
    parameters.push_back(c.real("activation_beta"));
  return with_activation(c, find_operator("Gemm")->translate(c), parameters);
}

Expr fused_conv(Call& c) {
  const Expr convolved = find_operator("Conv")->translate(c);
  return with_activation(c, c.optional(3) ? convolved + c[3] : convolved,
                         c.reals("activation_params"));
}

constexpr Operator fused_table[] = {
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm<true>, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm<false>, "epsilon"},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_norm, "epsilon mask_index_type=0|1"},
    {"com.microsoft.Gelu", [](Call& c) { return activate(c[0], Activation::gelu()); }},
    {"com.microsoft.BiasGelu",
     [](Call& c) { return activate(with_bias(c, 0, c[1]), Activation::gelu()); }},
    {"com.microsoft.FastGelu",
     [](Call& c) { return activate(with_bias(c, 0, c.optional(1)), Activation::gelu_tanh()); }},
    {"com.microsoft.QuickGelu", [](Call& c) { return swish(c[0], c.real("alpha", 1.702F)); },
     "alpha"},
    {"com.microsoft.FusedMatMul", fused_matmul, "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.FusedGemm", fused_gemm,
     "activation=Relu|Tanh|Sigmoid|LeakyRelu|HardSigmoid activation_alpha activation_beta alpha "
     "beta transA transB"},
    {"com.microsoft.FusedConv", fused_conv,
     "activation=Relu|Tanh|Sigmoid|LeakyRelu|HardSigmoid|Clip activation_params "
     "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape pads strides"},
};

}  // namespace

Operators fused_operators() { return fused_table; }

}  // namespace treadle::onnx
