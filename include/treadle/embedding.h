// The C interface of embedding.hpp.
// Include treadle.h, which states the rules that these follow.
#pragma once

#include "treadle/common.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct treadle_embedding treadle_embedding;

typedef struct treadle_embedding_spec {
  size_t struct_size;
  int64_t has_padding_index;  ///< 1 if the row at `padding_index` gets no gradient.
  int64_t padding_index;
} treadle_embedding_spec;

/// A NULL spec selects every default.
TREADLE_API treadle_status treadle_embedding_create(const treadle_embedding_spec* spec,
                                                    treadle_embedding** embedding);
TREADLE_API void treadle_embedding_destroy(treadle_embedding* embedding);

/// It reads only the two shapes.
TREADLE_API treadle_status treadle_embedding_scratch_bytes(const treadle_embedding* embedding,
                                                           const treadle_tensor* indices,
                                                           const treadle_tensor* weight,
                                                           int32_t workers, int32_t pass,
                                                           size_t* bytes);

/// `indices` is TREADLE_S32 or TREADLE_S64. The output has its axes, and then the features.
TREADLE_API treadle_status treadle_embedding_forward(const treadle_embedding* embedding,
                                                     const treadle_tensor* indices,
                                                     const treadle_tensor* weight,
                                                     const treadle_tensor* output,
                                                     const treadle_context* context);
/// An `accumulate` of 1 adds to `weight_gradient`.
TREADLE_API treadle_status treadle_embedding_backward(const treadle_embedding* embedding,
                                                      const treadle_tensor* output_gradient,
                                                      const treadle_tensor* indices,
                                                      const treadle_tensor* weight_gradient,
                                                      int64_t accumulate,
                                                      const treadle_context* context);

#ifdef __cplusplus
}
#endif
