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
                      .output_type = read_type("output_type", spec.output_type)};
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
  return guarded([&] {
    const Matmul& op = required("matmul", matmul);
    op.forward(read_tensor("left", left), read_tensor("right", right),
               read_tensor("output", output), HostContext(context));
  });
}
