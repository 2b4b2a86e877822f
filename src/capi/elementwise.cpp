#include "treadle/elementwise.hpp"

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_elementwise : Elementwise {
  using Elementwise::Elementwise;
};

namespace {

ElementwiseExtras read_elementwise_extras(const treadle_elementwise_extras* given) {
  if (given == nullptr) return {};
  const treadle_elementwise_extras extras = read_struct("extras", given);
  return {read_tensor("factor", extras.factor, last_type), read_tensor("residual", extras.residual),
          extras.seed};
}

}  // namespace

treadle_status treadle_elementwise_create(const treadle_elementwise_spec* given,
                                          treadle_elementwise** elementwise) {
  return create("elementwise", elementwise, [&] {
    if (given == nullptr) return ElementwiseSpec{};
    const treadle_elementwise_spec spec = read_struct("spec", given);
    return ElementwiseSpec{
        read_activation(spec.activation, spec.clamp_min, spec.clamp_max, spec.slope),
        static_cast<float>(spec.dropout)};
  });
}

void treadle_elementwise_destroy(treadle_elementwise* elementwise) { delete elementwise; }

treadle_status treadle_elementwise_scratch_bytes(const treadle_elementwise* elementwise,
                                                 int32_t workers, size_t* bytes) {
  return guarded([&] {
    required("bytes", bytes) = required("elementwise", elementwise).scratch_bytes(workers);
  });
}

treadle_status treadle_elementwise_forward(const treadle_elementwise* elementwise,
                                           const treadle_tensor* input,
                                           const treadle_tensor* output,
                                           const treadle_elementwise_extras* extras,
                                           const treadle_context* context) {
  return guarded([&] {
    const Elementwise& op = required("elementwise", elementwise);
    op.forward(read_tensor("input", input), read_tensor("output", output), HostContext(context),
               read_elementwise_extras(extras));
  });
}

treadle_status treadle_elementwise_backward(const treadle_elementwise* elementwise,
                                            const treadle_tensor* output_gradient,
                                            const treadle_tensor* input,
                                            const treadle_tensor* input_gradient,
                                            const treadle_elementwise_extras* extras,
                                            const treadle_context* context) {
  return guarded([&] {
    const Elementwise& op = required("elementwise", elementwise);
    op.backward(read_tensor("output_gradient", output_gradient), read_tensor("input", input),
                read_tensor("input_gradient", input_gradient), HostContext(context),
                read_elementwise_extras(extras));
  });
}
