#include "graph/recipe.hpp"

#include <bit>
#include <cmath>

#include "graph/rnn_operands.hpp"
#include "ops/conv/operator.hpp"
#include "ops/internals.hpp"
#include "ops/linear/operator.hpp"
#include "ops/rearrange/copy.hpp"
#include "ops/rnn/operator.hpp"

namespace treadle::graph {
namespace {

/// A dense f32 copy of a tensor of that shape, or `otherwise` throughout if it is not given.
std::vector<float> floats_of(const Argument& name, const ConstTensorView& tensor, const Dims& shape,
                             float otherwise, const Context& context) {
  check_optional(name, shape);
  std::vector<float> values(checked_elements(name.name, shape), otherwise);
  if (!tensor.given()) return values;
  const CopyCall copy(tensor, TensorView(values.data(), shape), worker_count(context));
  run_team(context, copy.needs(), [&](Worker& worker) { copy.run(worker); });
  return values;
}

PackedWeights pack_folded(const Conv& conv, std::span<const ConstTensorView> tensors, float epsilon,
                          bool rounds_to_f16, const Context& context) {
  const ConvSpec& spec = conv.spec();
  const Dims shape = Internals::of(conv).weight_shape();
  const auto per_channel = [&](std::string_view name, std::size_t index, float otherwise) {
    return floats_of({name, tensors[index]}, tensors[index], {spec.out_channels}, otherwise,
                     context);
  };
  std::vector<float> weight = floats_of({"weight", tensors[0]}, tensors[0], shape, 0, context);
  if (rounds_to_f16) {
    for (float& value : weight) value = Float16::from_float(value).to_float();
  }
  std::vector<float> bias = per_channel("bias", 1, 0);
  const std::vector<float> mean = per_channel("mean", 2, 0);
  const std::vector<float> variance = per_channel("variance", 3, 1);
  std::vector<float> scale = per_channel("the norm's weight", 4, 1);
  const std::vector<float> shift = per_channel("the norm's bias", 5, 0);
  for (Index channel = 0; channel < spec.out_channels; ++channel) {
    scale[channel] /= std::sqrt(variance[channel] + epsilon);
    bias[channel] = (bias[channel] - mean[channel]) * scale[channel] + shift[channel];
  }

  const Index taps = checked_elements("kernel", spec.kernel);
  float* value = weight.data();
  for (Index first = 0; first < shape[0]; ++first) {
    for (Index second = 0; second < shape[1]; ++second) {
      const Index group = first / (shape[0] / spec.groups);
      const float factor = scale[spec.transposed ? group * shape[1] + second : first];
      for (Index tap = 0; tap < taps; ++tap) *value++ *= factor;
    }
  }
  return conv.pack({weight.data(), shape}, {bias.data(), {spec.out_channels}}, context);
}

}  // namespace

std::string Recipe::key() const {
  const auto tag = [](const auto& any) { return Internals::of(any).frame.tag(); };
  return join(std::visit(tag, layer), transposed ? " transposed" : "",
              epsilon ? join(" folded=", std::bit_cast<std::uint32_t>(*epsilon)) : "",
              rounds_to_f16 ? " from f16" : "");
}

Quantize Recipe::quantize() const {
  if (!std::visit([](const auto& any) { return any.is_quantized(); }, layer)) return Quantize::none;
  const auto* linear = std::get_if<Linear>(&layer);
  const bool has_four_bits =
      linear != nullptr && Internals::of(*linear).layer.kernel().b.coding == Coding::sub_scaled;
  return has_four_bits ? Quantize::int4 : Quantize::int8;
}

PackedWeights Recipe::pack(std::span<const ConstTensorView> tensors, const Context& context) const {
  if (tensors.size() != sources.size()) {
    fail("a recipe was given ", tensors.size(), " tensors, expected ", sources.size());
  }
  if (const auto* rnn = std::get_if<Rnn>(&layer)) return rnn->pack(rnn_weights(tensors), context);
  if (blocks) {
    return blocks->pack(std::get<Linear>(layer), {tensors[0], tensors[1], tensors[2], tensors[3]},
                        context);
  }
  if (is_integer(tensors[0].type) && tensors.size() == 4) {
    const Weights weights{tensors[0], tensors[1], tensors[2], tensors[3]};
    const auto* conv = std::get_if<Conv>(&layer);
    return conv != nullptr ? conv->pack(weights, context)
                           : std::get<Linear>(layer).pack(weights, context);
  }
  if (const auto* conv = std::get_if<Conv>(&layer)) {
    return epsilon ? pack_folded(*conv, tensors, *epsilon, rounds_to_f16, context)
                   : conv->pack(tensors[0], tensors[1], context);
  }
  ConstTensorView weight = tensors[0];
  if (transposed) {
    std::swap(weight.shape[0], weight.shape[1]);
    std::swap(weight.strides[0], weight.strides[1]);
  }
  return std::get<Linear>(layer).pack(weight, tensors[1], context);
}

}  // namespace treadle::graph
