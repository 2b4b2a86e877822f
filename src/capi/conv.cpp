#include "treadle/conv.hpp"

#include "capi/layer.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_conv : Conv {
  using Conv::Conv;
};

treadle_status treadle_conv_create(const treadle_conv_spec* given, treadle_conv** conv) {
  return create("conv", conv, [&] {
    const treadle_conv_spec spec = read_struct("spec", given);
    const AxisLists list(spec.spatial_rank);
    return ConvSpec{
        .in_channels = spec.in_channels,
        .out_channels = spec.out_channels,
        .kernel = list(&required("kernel", spec.kernel)),
        .stride = list(spec.stride),
        .dilation = list(spec.dilation),
        .padding = list(spec.padding),
        .padding_end = list(spec.padding_end),
        .output_padding = list(spec.output_padding),
        .groups = spec.groups == 0 ? 1 : spec.groups,
        .transposed = read_flag("transposed", spec.transposed),
        .activation = read_activation(spec.activation, spec.clamp_min, spec.clamp_max, spec.slope),
        .weight_type = read_type("weight_type", spec.weight_type),
        .math = read_math(spec.math),
        .output_type = read_type("output_type", spec.output_type),
        .algorithm =
            read_option("algorithm", spec.algorithm, ConvAlgorithm::winograd, "TREADLE_ALGORITHM"),
        .winograd = !read_flag("no_winograd", spec.no_winograd),
        .quantize = read_quantize(spec.quantize)};
  });
}

void treadle_conv_destroy(treadle_conv* conv) { delete conv; }

treadle_status treadle_conv_packed_bytes(const treadle_conv* conv, size_t* bytes) {
  return guarded([&] { required("bytes", bytes) = required("conv", conv).packed_bytes(); });
}

treadle_status treadle_conv_pack(const treadle_conv* conv, const treadle_tensor* weight,
                                 const treadle_tensor* bias, void* packed, size_t packed_bytes,
                                 const treadle_context* context) {
  const treadle_weights weights{sizeof weights, weight, bias, nullptr, nullptr};
  return treadle_conv_pack_weights(conv, &weights, packed, packed_bytes, context);
}

treadle_status treadle_conv_pack_weights(const treadle_conv* conv, const treadle_weights* weights,
                                         void* packed, size_t packed_bytes,
                                         const treadle_context* context) {
  return guarded([&] { pack(required("conv", conv), weights, packed, packed_bytes, context); });
}

treadle_status treadle_conv_output_shape(const treadle_conv* conv, const treadle_tensor* input,
                                         int64_t* shape) {
  return guarded(
      [&] { write_shape(required("conv", conv).output_shape(read_shape("input", input)), shape); });
}

treadle_status treadle_conv_scratch_bytes(const treadle_conv* conv, const treadle_tensor* input,
                                          int32_t workers, int32_t pass, size_t* bytes) {
  return guarded([&] {
    required("bytes", bytes) =
        required("conv", conv).scratch_bytes(read_shape("input", input), workers, read_pass(pass));
  });
}

treadle_status treadle_conv_forward(const treadle_conv* conv, const treadle_forward_args* args,
                                    const treadle_context* context) {
  return guarded([&] { forward(required("conv", conv), args, context); });
}

treadle_status treadle_conv_backward(const treadle_conv* conv, const treadle_backward_args* args,
                                     const treadle_context* context) {
  return guarded([&] { backward(required("conv", conv), args, context); });
}
