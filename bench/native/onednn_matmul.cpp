// oneDNN's product of two dense factors. Neither is a weight, so neither is reordered.
#include <cstdint>

#include "onednn.hpp"

namespace bench {
namespace {

Descriptor dense(const std::int64_t* shape, int rank) {
  return {dnnl::memory::dims(shape, shape + rank), Type::f32, dnnl::memory::dims{}};
}

class OnednnMatmul : public OnednnJob {
 public:
  OnednnMatmul(int rank, const std::int64_t* shapes, void* const* data) {
    const Descriptor left = dense(shapes, rank);
    const Descriptor right = dense(shapes + rank, rank);
    const Descriptor output = dense(shapes + rank + rank, rank);
    const dnnl::matmul::primitive_desc chosen(engine(), left, right, output, default_attributes());
    append(chosen);
    bind(DNNL_ARG_SRC, left, data[0]);
    bind(DNNL_ARG_WEIGHTS, right, data[1]);
    bind(DNNL_ARG_DST, output, data[2]);
    detail = chosen.impl_info_str();
  }
};

}  // namespace

/// `shapes` and `data` hold those of the left factor, the right factor and the output, in turn.
BENCH_API Job* bench_onednn_matmul(int rank, const std::int64_t* shapes, void* const* data) {
  return make_job<OnednnMatmul>(rank, shapes, data);
}

}  // namespace bench
