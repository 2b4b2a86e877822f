// oneDNN's two primitives that can compute a Linear.
#include <string>

#include "linear_call.hpp"
#include "onednn.hpp"

namespace bench {
namespace {

class OnednnLinear : public OnednnJob {
 public:
  OnednnLinear(const LinearCall& call, bool as_matmul) {
    const Types types(call.precision);
    const Descriptor input({call.rows, call.in_features}, types.input, Layout::ab);
    const Descriptor output({call.rows, call.out_features}, types.output, Layout::ab);
    const Descriptor weight =
        as_matmul ? Descriptor({call.in_features, call.out_features}, types.weight, Layout::ba)
                  : Descriptor({call.out_features, call.in_features}, types.weight, Layout::ab);
    const Descriptor bias = as_matmul ? Descriptor({1, call.out_features}, Type::f32, Layout::ab)
                                      : Descriptor({call.out_features}, Type::f32, Layout::a);
    const Descriptor any_weight(weight.get_dims(), types.weight, Layout::any);

    const dnnl::primitive_attr attributes = default_attributes(call.precision);
    dnnl::primitive_desc chosen;
    if (as_matmul) {
      chosen = dnnl::matmul::primitive_desc(engine(), input, any_weight, bias, output, attributes);
    } else {
      chosen =
          dnnl::inner_product_forward::primitive_desc(engine(), dnnl::prop_kind::forward_inference,
                                                      input, any_weight, bias, output, attributes);
    }
    append(chosen, call.precision);
    detail = std::string(as_matmul ? "matmul " : "inner_product ") + chosen.impl_info_str();

    bind(DNNL_ARG_SRC, input, call.input);
    bind_weights(DNNL_ARG_WEIGHTS, weight, call.weight, chosen.weights_desc());
    bind(DNNL_ARG_BIAS, bias, call.bias);
    bind(DNNL_ARG_DST, output, call.output);
    reorder_weights();
  }
};

}  // namespace

BENCH_API Job* bench_onednn_linear(const LinearCall* call, bool as_matmul) {
  return make_job<OnednnLinear>(*call, as_matmul);
}

}  // namespace bench
