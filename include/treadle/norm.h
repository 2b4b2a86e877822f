// The norms and softmax in C. Include treadle.h, which states the rules. norm.hpp and softmax.hpp
// have the equations and the shapes.
#pragma once

#include "treadle/common.h"

#ifdef __cplusplus
extern "C" {
#endif

// Norm

typedef struct treadle_norm treadle_norm;

enum {
  TREADLE_NORM_LAYER = 0,
  TREADLE_NORM_RMS = 1,
  TREADLE_NORM_GROUP = 2,
  TREADLE_NORM_BATCH = 3
};

typedef struct treadle_norm_spec {
  size_t struct_size;
  int64_t kind;
  const float* epsilon;  ///< By default, 1e-5.
  int64_t groups;        ///< Of a group norm. By default, 1.
  int64_t activation;
  float clamp_min;  ///< Both of TREADLE_ACTIVATION_CLAMP alone.
  float clamp_max;
  double slope;  ///< Of TREADLE_ACTIVATION_LEAKY_RELU alone.
  /// 1 if a batch norm takes the running statistics as constants, rather than the batch's own.
  int64_t uses_running_statistics;
  const float* momentum;  ///< The batch's share of the new running statistics. By default, 0.1.
} treadle_norm_spec;

typedef struct treadle_norm_forward_args {
  size_t struct_size;
  const treadle_tensor* input;
  const treadle_tensor* output;  ///< It may be `input` or `residual`.
  // The rest are optional.
  const treadle_tensor* weight;
  const treadle_tensor* bias;
  const treadle_tensor* residual;       ///< Added before the activation.
  const treadle_tensor* preactivation;  ///< Receives the value before the activation.
  /// These two receive the statistics, for the backward pass. RMS norm has no mean.
  const treadle_tensor* mean;
  const treadle_tensor* inverse_deviation;
  /// Of a batch norm. They are updated in place, unless the spec uses them.
  const treadle_tensor* running_mean;
  const treadle_tensor* running_variance;
} treadle_norm_forward_args;

/// Only the gradients that are given are computed.
typedef struct treadle_norm_backward_args {
  size_t struct_size;
  const treadle_tensor* output_gradient;
  const treadle_tensor* input;  ///< These five are those of the forward pass.
  const treadle_tensor* weight;
  const treadle_tensor* bias;
  const treadle_tensor* mean;
  const treadle_tensor* inverse_deviation;
  const treadle_tensor* preactivation;  ///< Needed if there was both an activation and a residual.
  const treadle_tensor* input_gradient;
  const treadle_tensor* weight_gradient;
  const treadle_tensor* bias_gradient;
  const treadle_tensor* residual_gradient;
  int64_t accumulate;  ///< 1 adds to `weight_gradient` and `bias_gradient`.
} treadle_norm_backward_args;

/// A NULL spec selects every default.
TREADLE_API treadle_status treadle_norm_create(const treadle_norm_spec* spec, treadle_norm** norm);
TREADLE_API void treadle_norm_destroy(treadle_norm* norm);

/// These two read only the input's shape. `shape` receives one size for a batch norm, two for a
/// group norm, and otherwise one less than the input has.
TREADLE_API treadle_status treadle_norm_statistics_shape(const treadle_norm* norm,
                                                         const treadle_tensor* input,
                                                         int64_t* shape);
TREADLE_API treadle_status treadle_norm_scratch_bytes(const treadle_norm* norm,
                                                      const treadle_tensor* input, int32_t workers,
                                                      int32_t pass, size_t* bytes);

TREADLE_API treadle_status treadle_norm_forward(const treadle_norm* norm,
                                                const treadle_norm_forward_args* args,
                                                const treadle_context* context);
TREADLE_API treadle_status treadle_norm_backward(const treadle_norm* norm,
                                                 const treadle_norm_backward_args* args,
                                                 const treadle_context* context);

// Softmax

typedef struct treadle_softmax treadle_softmax;

typedef struct treadle_softmax_spec {
  size_t struct_size;
  int64_t logarithm;           ///< 1 for log-softmax.
  int64_t zeroes_masked_rows;  ///< 1 if a row of -inf alone gives zeros, rather than NaN.
  const int64_t* axis;         ///< A negative one counts from the end. By default, the last.
} treadle_softmax_spec;

/// A NULL spec selects every default.
TREADLE_API treadle_status treadle_softmax_create(const treadle_softmax_spec* spec,
                                                  treadle_softmax** softmax);
TREADLE_API void treadle_softmax_destroy(treadle_softmax* softmax);

/// It reads only the input's shape.
TREADLE_API treadle_status treadle_softmax_scratch_bytes(const treadle_softmax* softmax,
                                                         const treadle_tensor* input,
                                                         int32_t workers, int32_t pass,
                                                         size_t* bytes);

TREADLE_API treadle_status treadle_softmax_forward(const treadle_softmax* softmax,
                                                   const treadle_tensor* input,
                                                   const treadle_tensor* output,
                                                   const treadle_context* context);
TREADLE_API treadle_status treadle_softmax_backward(const treadle_softmax* softmax,
                                                    const treadle_tensor* output_gradient,
                                                    const treadle_tensor* output,
                                                    const treadle_tensor* input_gradient,
                                                    const treadle_context* context);

#ifdef __cplusplus
}
#endif
