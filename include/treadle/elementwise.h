// The C interface of elementwise.hpp.
// Include treadle.h, which states the rules that these follow.
#pragma once

#include "treadle/common.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct treadle_elementwise treadle_elementwise;

typedef struct treadle_elementwise_spec {
  size_t struct_size;
  int64_t activation;
  float clamp_min;  ///< Both of TREADLE_ACTIVATION_CLAMP alone.
  float clamp_max;
  double slope;    ///< Of TREADLE_ACTIVATION_LEAKY_RELU alone.
  double dropout;  ///< The share of values to zero.
} treadle_elementwise_spec;

/// All are optional, and so is the struct.
typedef struct treadle_elementwise_extras {
  size_t struct_size;
  const treadle_tensor* factor;  ///< It may also be TREADLE_BOOL.
  const treadle_tensor* residual;
  uint64_t seed;
} treadle_elementwise_extras;

/// A NULL spec selects every default.
TREADLE_API treadle_status treadle_elementwise_create(const treadle_elementwise_spec* spec,
                                                      treadle_elementwise** elementwise);
TREADLE_API void treadle_elementwise_destroy(treadle_elementwise* elementwise);

TREADLE_API treadle_status treadle_elementwise_scratch_bytes(const treadle_elementwise* elementwise,
                                                             int32_t workers, size_t* bytes);

TREADLE_API treadle_status treadle_elementwise_forward(const treadle_elementwise* elementwise,
                                                       const treadle_tensor* input,
                                                       const treadle_tensor* output,
                                                       const treadle_elementwise_extras* extras,
                                                       const treadle_context* context);
/// It needs `input` if the spec has an activation.
TREADLE_API treadle_status treadle_elementwise_backward(const treadle_elementwise* elementwise,
                                                        const treadle_tensor* output_gradient,
                                                        const treadle_tensor* input,
                                                        const treadle_tensor* input_gradient,
                                                        const treadle_elementwise_extras* extras,
                                                        const treadle_context* context);

#ifdef __cplusplus
}
#endif
