// The C interface of pool.hpp.
// Include treadle.h, which states the rules that these follow.
#pragma once

#include "treadle/common.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct treadle_pool treadle_pool;

enum { TREADLE_POOL_MAX = 0, TREADLE_POOL_AVERAGE = 1 };

typedef struct treadle_pool_spec {
  size_t struct_size;
  int64_t kind;
  int64_t spatial_rank;  ///< 1 to 3: the length of each list below.
  const int64_t* kernel;
  const int64_t* stride;       ///< By default, `kernel`.
  const int64_t* dilation;     ///< Of the maximum alone.
  const int64_t* padding;      ///< Before each axis.
  const int64_t* padding_end;  ///< After each axis. By default, `padding`.
  int64_t ceil_mode;           ///< 0 or 1.
  int64_t excludes_padding;    ///< 1 leaves it out of the divisor of an average.
} treadle_pool_spec;

TREADLE_API treadle_status treadle_pool_create(const treadle_pool_spec* spec, treadle_pool** pool);
TREADLE_API void treadle_pool_destroy(treadle_pool* pool);

/// These two read only the input's shape. `shape` receives as many sizes as it has.
TREADLE_API treadle_status treadle_pool_output_shape(const treadle_pool* pool,
                                                     const treadle_tensor* input, int64_t* shape);
TREADLE_API treadle_status treadle_pool_scratch_bytes(const treadle_pool* pool,
                                                      const treadle_tensor* input, int32_t workers,
                                                      int32_t pass, size_t* bytes);

/// `indices` is TREADLE_S32 or TREADLE_S64, and of the maximum alone. The forward pass writes it if
/// it is given, and the backward pass needs it.
TREADLE_API treadle_status treadle_pool_forward(const treadle_pool* pool,
                                                const treadle_tensor* input,
                                                const treadle_tensor* output,
                                                const treadle_tensor* indices,
                                                const treadle_context* context);
TREADLE_API treadle_status treadle_pool_backward(const treadle_pool* pool,
                                                 const treadle_tensor* output_gradient,
                                                 const treadle_tensor* indices,
                                                 const treadle_tensor* input_gradient,
                                                 const treadle_context* context);

#ifdef __cplusplus
}
#endif
