// Attention in C. Include treadle.h, which states the rules. attention.hpp has the equations.
#pragma once

#include "treadle/common.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct treadle_attention treadle_attention;

typedef struct treadle_attention_spec {
  size_t struct_size;
  const float* scale;  ///< By default, 1 / sqrt(size).
  int64_t causal;      ///< 1 if query i sees keys 0 to i.
  int64_t math;
  int64_t ignores_padding;
  double dropout;
} treadle_attention_spec;

typedef struct treadle_attention_forward_args {
  size_t struct_size;
  const treadle_tensor* query;
  const treadle_tensor* key;
  const treadle_tensor* value;
  const treadle_tensor* output;
  // The rest are optional.
  const treadle_tensor* mask;
  uint64_t seed;
  const treadle_tensor* log_sum_exp;  ///< f32, for the backward pass.
} treadle_attention_forward_args;

typedef struct treadle_attention_backward_args {
  size_t struct_size;
  const treadle_tensor* output_gradient;
  // As the forward pass had them, or left them.
  const treadle_tensor* query;
  const treadle_tensor* key;
  const treadle_tensor* value;
  const treadle_tensor* mask;
  const treadle_tensor* output;
  const treadle_tensor* log_sum_exp;
  uint64_t seed;
  // Each is computed only if it is given.
  const treadle_tensor* query_gradient;
  const treadle_tensor* key_gradient;
  const treadle_tensor* value_gradient;
  const treadle_tensor* mask_gradient;  ///< [batch, heads, queries, keys]
} treadle_attention_backward_args;

/// A NULL spec selects every default.
TREADLE_API treadle_status treadle_attention_create(const treadle_attention_spec* spec,
                                                    treadle_attention** attention);
TREADLE_API void treadle_attention_destroy(treadle_attention* attention);

/// It reads only the tensors' shapes.
TREADLE_API treadle_status treadle_attention_scratch_bytes(
    const treadle_attention* attention, const treadle_tensor* query, const treadle_tensor* key,
    const treadle_tensor* value, int32_t workers, int32_t pass, size_t* bytes);

TREADLE_API treadle_status treadle_attention_forward(const treadle_attention* attention,
                                                     const treadle_attention_forward_args* args,
                                                     const treadle_context* context);
TREADLE_API treadle_status treadle_attention_backward(const treadle_attention* attention,
                                                      const treadle_attention_backward_args* args,
                                                      const treadle_context* context);

#ifdef __cplusplus
}
#endif
