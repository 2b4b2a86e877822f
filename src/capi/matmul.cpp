#include "treadle/matmul.hpp"

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_matmul : Matmul {
  using Matmul::Matmul;
};

treadle_status treadle_matmul_create(const treadle_matmul_spec* given, treadle_matmul** matmul) {
  return create("matmul", matmul, [&] {
    if (given == nullptr) return MatmulSpec{};
    const treadle_matmul_spec spec = read_struct("spec", given);
    return MatmulSpec{.math = read_math(spec.math),
                      .output_type = read_type("output_type", spec.output_type),
                      .integer_factors = read_flag("integer_factors", spec.integer_factors)};
  });
}

void treadle_matmul_destroy(treadle_matmul* matmul) { delete matmul; }

treadle_status treadle_matmul_output_shape(const treadle_matmul* matmul, const treadle_tensor* left,
                                           const treadle_tensor* right, int64_t* shape) {
  return guarded([&] {
    required("matmul", matmul);
    write_shape(Matmul::output_shape(read_shape("left", left), read_shape("right", right)), shape);
  });
}

treadle_status treadle_matmul_scratch_bytes(const treadle_matmul* matmul,
                                            const treadle_tensor* left, const treadle_tensor* right,
                                            int32_t workers, size_t* bytes) {
  return guarded([&] {
    const Matmul& op = required("matmul", matmul);
    required("bytes", bytes) =
        op.scratch_bytes(read_shape("left", left), read_shape("right", right), workers);
  });
}

treadle_status treadle_matmul_forward(const treadle_matmul* matmul, const treadle_tensor* left,
                                      const treadle_tensor* right, const treadle_tensor* output,
                                      const treadle_context* context) {
  return treadle_matmul_forward_quantized(matmul, left, right, output, nullptr, context);
}

treadle_status treadle_matmul_forward_quantized(const treadle_matmul* matmul,
                                                const treadle_tensor* left,
                                                const treadle_tensor* right,
                                                const treadle_tensor* output,
                                                const treadle_matmul_quantization* given,
                                                const treadle_context* context) {
  return guarded([&] {
    const Matmul& op = required("matmul", matmul);
    const auto quantization =
        given != nullptr ? read_struct("quantization", given) : treadle_matmul_quantization{};
    op.forward(read_tensor("left", left), read_tensor("right", right),
               read_tensor("output", output), HostContext(context),
               {read_quantization("quantization.left", quantization.left),
                read_tensor("right_scales", quantization.right_scales),
                read_tensor("right_zero_points", quantization.right_zero_points),
                read_quantization("quantization.output", quantization.output)});
  });
}
