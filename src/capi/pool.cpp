#include "treadle/pool.hpp"

#include "capi/arguments.hpp"
#include "capi/status.hpp"

using namespace treadle;
using namespace treadle::capi;

struct treadle_pool : Pool {
  using Pool::Pool;
};

treadle_status treadle_pool_create(const treadle_pool_spec* given, treadle_pool** pool) {
  return create("pool", pool, [&] {
    const treadle_pool_spec spec = read_struct("spec", given);
    const AxisLists list(spec.spatial_rank);
    return PoolSpec{.kind = read_option("kind", spec.kind, PoolKind::average, "TREADLE_POOL"),
                    .kernel = list(&required("kernel", spec.kernel)),
                    .stride = list(spec.stride),
                    .dilation = list(spec.dilation),
                    .padding = list(spec.padding),
                    .ceil_mode = read_flag("ceil_mode", spec.ceil_mode),
                    .counts_padding = !read_flag("excludes_padding", spec.excludes_padding),
                    .padding_end = list(spec.padding_end)};
  });
}

void treadle_pool_destroy(treadle_pool* pool) { delete pool; }

treadle_status treadle_pool_output_shape(const treadle_pool* pool, const treadle_tensor* input,
                                         int64_t* shape) {
  return guarded(
      [&] { write_shape(required("pool", pool).output_shape(read_shape("input", input)), shape); });
}

treadle_status treadle_pool_scratch_bytes(const treadle_pool* pool, const treadle_tensor* input,
                                          int32_t workers, int32_t pass, size_t* bytes) {
  return guarded([&] {
    required("bytes", bytes) =
        required("pool", pool).scratch_bytes(read_shape("input", input), workers, read_pass(pass));
  });
}

treadle_status treadle_pool_forward(const treadle_pool* pool, const treadle_tensor* input,
                                    const treadle_tensor* output, const treadle_tensor* indices,
                                    const treadle_context* context) {
  return guarded([&] {
    const Pool& op = required("pool", pool);
    op.forward(read_tensor("input", input), read_tensor("output", output), HostContext(context),
               read_tensor("indices", indices, last_type));
  });
}

treadle_status treadle_pool_backward(const treadle_pool* pool,
                                     const treadle_tensor* output_gradient,
                                     const treadle_tensor* indices,
                                     const treadle_tensor* input_gradient,
                                     const treadle_context* context) {
  return guarded([&] {
    const Pool& op = required("pool", pool);
    op.backward(read_tensor("output_gradient", output_gradient),
                read_tensor("indices", indices, last_type),
                read_tensor("input_gradient", input_gradient), HostContext(context));
  });
}
