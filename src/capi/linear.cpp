#include "treadle/linear.hpp"

#include "capi/layer.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_linear : Linear {
  using Linear::Linear;
};

treadle_status treadle_linear_create(const treadle_linear_spec* given, treadle_linear** linear) {
  return create("linear", linear, [&] {
    const treadle_linear_spec spec = read_struct("spec", given);
    return LinearSpec{
        .in_features = spec.in_features,
        .out_features = spec.out_features,
        .activation = read_activation(spec.activation, spec.clamp_min, spec.clamp_max, spec.slope),
        .weight_type = read_type("weight_type", spec.weight_type),
        .math = read_math(spec.math),
        .output_type = read_type("output_type", spec.output_type),
        .quantize = read_quantize(spec.quantize)};
  });
}

void treadle_linear_destroy(treadle_linear* linear) { delete linear; }

treadle_status treadle_linear_packed_bytes(const treadle_linear* linear, size_t* bytes) {
  return guarded([&] { required("bytes", bytes) = required("linear", linear).packed_bytes(); });
}

treadle_status treadle_linear_pack(const treadle_linear* linear, const treadle_tensor* weight,
                                   const treadle_tensor* bias, void* packed, size_t packed_bytes,
                                   const treadle_context* context) {
  const treadle_weights weights{sizeof weights, weight, bias, nullptr, nullptr};
  return treadle_linear_pack_weights(linear, &weights, packed, packed_bytes, context);
}

treadle_status treadle_linear_pack_weights(const treadle_linear* linear,
                                           const treadle_weights* weights, void* packed,
                                           size_t packed_bytes, const treadle_context* context) {
  return guarded([&] { pack(required("linear", linear), weights, packed, packed_bytes, context); });
}

treadle_status treadle_linear_scratch_bytes(const treadle_linear* linear, int64_t rows,
                                            int32_t workers, int32_t pass, size_t* bytes) {
  return guarded([&] {
    required("bytes", bytes) =
        required("linear", linear).scratch_bytes(rows, workers, read_pass(pass));
  });
}

treadle_status treadle_linear_forward(const treadle_linear* linear,
                                      const treadle_forward_args* args,
                                      const treadle_context* context) {
  return guarded([&] { forward(required("linear", linear), args, context); });
}

treadle_status treadle_linear_backward(const treadle_linear* linear,
                                       const treadle_backward_args* args,
                                       const treadle_context* context) {
  return guarded([&] { backward(required("linear", linear), args, context); });
}
