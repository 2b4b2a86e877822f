#include "treadle/softmax.hpp"

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_softmax : Softmax {
  using Softmax::Softmax;
};

treadle_status treadle_softmax_create(const treadle_softmax_spec* given,
                                      treadle_softmax** softmax) {
  return create("softmax", softmax, [&] {
    if (given == nullptr) return SoftmaxSpec{};
    const treadle_softmax_spec spec = read_struct("spec", given);
    const std::int64_t axis = spec.axis != nullptr ? *spec.axis : -1;
    if (axis < -Dims::max_rank || axis >= Dims::max_rank) {
      fail("axis is ", axis, ", expected ", -Dims::max_rank, " to ", Dims::max_rank - 1);
    }
    return SoftmaxSpec{
        .logarithm = read_flag("logarithm", spec.logarithm),
        .zeroes_masked_rows = read_flag("zeroes_masked_rows", spec.zeroes_masked_rows),
        .axis = static_cast<int>(axis)};
  });
}

void treadle_softmax_destroy(treadle_softmax* softmax) { delete softmax; }

treadle_status treadle_softmax_scratch_bytes(const treadle_softmax* softmax,
                                             const treadle_tensor* input, int32_t workers,
                                             int32_t pass, size_t* bytes) {
  return guarded([&] {
    const Softmax& op = required("softmax", softmax);
    required("bytes", bytes) =
        op.scratch_bytes(read_shape("input", input), workers, read_pass(pass));
  });
}

treadle_status treadle_softmax_forward(const treadle_softmax* softmax, const treadle_tensor* input,
                                       const treadle_tensor* output,
                                       const treadle_context* context) {
  return guarded([&] {
    const Softmax& op = required("softmax", softmax);
    op.forward(read_tensor("input", input), read_tensor("output", output), HostContext(context));
  });
}

treadle_status treadle_softmax_backward(const treadle_softmax* softmax,
                                        const treadle_tensor* output_gradient,
                                        const treadle_tensor* output,
                                        const treadle_tensor* input_gradient,
                                        const treadle_context* context) {
  return guarded([&] {
    const Softmax& op = required("softmax", softmax);
    op.backward(read_tensor("output_gradient", output_gradient), read_tensor("output", output),
                read_tensor("input_gradient", input_gradient), HostContext(context));
  });
}
