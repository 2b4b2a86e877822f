// Treadle's C interface, in C99. It mirrors the C++ one, whose headers give each operator's
// equations and shapes, and it stays binary-compatible:
//
// - Every struct begins with its own size, and grows only at its end. Fields that an older caller
//   lacks count as zero. A newer caller's further fields must be zero.
// - Zero or NULL selects a field's default, and a NULL tensor is one that is not given.
// - Structs have no padding, and refer to each other only by pointer.
//
// No pointer is kept past the call that it is given to. An operator is immutable, so any number of
// threads may use it at once.
#pragma once

#include "treadle/attention.h"
#include "treadle/common.h"
#include "treadle/elementwise.h"
#include "treadle/embedding.h"
#include "treadle/norm.h"
#include "treadle/pool.h"

#ifdef __cplusplus
extern "C" {
#endif

// The passes of Linear and Conv

/// All but the weight are optional.
typedef struct treadle_weights {
  size_t struct_size;
  const treadle_tensor* weight;
  const treadle_tensor* bias;
  /// Of an s8 weight: one for each output channel, or one for all.
  const treadle_tensor* scales;       ///< f32. By default, 1.
  const treadle_tensor* zero_points;  ///< s8.
} treadle_weights;

/// It takes either `packed`, or the tensors of `treadle_weights`.
typedef struct treadle_forward_args {
  size_t struct_size;
  const treadle_tensor* input;
  const treadle_tensor* output;
  const void* packed;  ///< Memory that this kind of operator packed, with an equal spec.
  size_t packed_bytes;
  const treadle_tensor* weight;
  const treadle_tensor* bias;
  const treadle_tensor* residual;       ///< Added before the activation. It may be `output`.
  const treadle_tensor* preactivation;  ///< Receives the value before the activation.
  const treadle_tensor* scales;
  const treadle_tensor* zero_points;
  const treadle_quantization* input_quantization;
  const treadle_quantization* output_quantization;
} treadle_forward_args;

/// Only the gradients that are given are computed.
typedef struct treadle_backward_args {
  size_t struct_size;
  const treadle_tensor* output_gradient;
  const treadle_tensor* input;          ///< Needed for `weight_gradient`.
  const treadle_tensor* weight;         ///< Needed for `input_gradient`.
  const treadle_tensor* preactivation;  ///< Needed if the spec has an activation.
  const treadle_tensor* input_gradient;
  const treadle_tensor* weight_gradient;
  const treadle_tensor* bias_gradient;
  const treadle_tensor* residual_gradient;
  int64_t accumulate;  ///< 1 adds to `weight_gradient` and `bias_gradient`.
} treadle_backward_args;

// Linear

typedef struct treadle_linear treadle_linear;

typedef struct treadle_linear_spec {
  size_t struct_size;
  int64_t in_features;
  int64_t out_features;
  int64_t activation;
  float clamp_min;  ///< Both of TREADLE_ACTIVATION_CLAMP alone.
  float clamp_max;
  int64_t weight_type;
  int64_t math;
  int64_t output_type;
  int64_t quantize;
  double slope;  ///< Of TREADLE_ACTIVATION_LEAKY_RELU alone.
} treadle_linear_spec;

/// Every `create` sets the handle to NULL if it fails, and every `destroy` accepts NULL.
TREADLE_API treadle_status treadle_linear_create(const treadle_linear_spec* spec,
                                                 treadle_linear** linear);
TREADLE_API void treadle_linear_destroy(treadle_linear* linear);

TREADLE_API treadle_status treadle_linear_packed_bytes(const treadle_linear* linear, size_t* bytes);
/// Packs into the host's memory, of any alignment. The result is not a file format.
TREADLE_API treadle_status treadle_linear_pack(const treadle_linear* linear,
                                               const treadle_tensor* weight,
                                               const treadle_tensor* bias, void* packed,
                                               size_t packed_bytes, const treadle_context* context);
/// The same, with the scales and zero points of an s8 weight.
TREADLE_API treadle_status treadle_linear_pack_weights(const treadle_linear* linear,
                                                       const treadle_weights* weights, void* packed,
                                                       size_t packed_bytes,
                                                       const treadle_context* context);

/// Enough for any call of that pass with up to `rows` rows and up to `workers` workers.
TREADLE_API treadle_status treadle_linear_scratch_bytes(const treadle_linear* linear, int64_t rows,
                                                        int32_t workers, int32_t pass,
                                                        size_t* bytes);

TREADLE_API treadle_status treadle_linear_forward(const treadle_linear* linear,
                                                  const treadle_forward_args* args,
                                                  const treadle_context* context);
TREADLE_API treadle_status treadle_linear_backward(const treadle_linear* linear,
                                                   const treadle_backward_args* args,
                                                   const treadle_context* context);

// Matmul

typedef struct treadle_matmul treadle_matmul;

typedef struct treadle_matmul_spec {
  size_t struct_size;
  int64_t math;
  int64_t output_type;
  int64_t integer_factors;  ///< 1 if `left` is u8 or s8, and `right` is s8.
} treadle_matmul_spec;

/// What integer tensors stand for. All are optional.
typedef struct treadle_matmul_quantization {
  size_t struct_size;
  const treadle_quantization* left;
  /// One for each column of `right`, or one for all.
  const treadle_tensor* right_scales;       ///< f32. By default, 1.
  const treadle_tensor* right_zero_points;  ///< s8.
  const treadle_quantization* output;
} treadle_matmul_quantization;

/// A NULL spec selects every default.
TREADLE_API treadle_status treadle_matmul_create(const treadle_matmul_spec* spec,
                                                 treadle_matmul** matmul);
TREADLE_API void treadle_matmul_destroy(treadle_matmul* matmul);

/// These two read only the factors' shapes. `shape` receives as many sizes as the larger rank.
TREADLE_API treadle_status treadle_matmul_output_shape(const treadle_matmul* matmul,
                                                       const treadle_tensor* left,
                                                       const treadle_tensor* right, int64_t* shape);
TREADLE_API treadle_status treadle_matmul_scratch_bytes(const treadle_matmul* matmul,
                                                        const treadle_tensor* left,
                                                        const treadle_tensor* right,
                                                        int32_t workers, size_t* bytes);

TREADLE_API treadle_status treadle_matmul_forward(const treadle_matmul* matmul,
                                                  const treadle_tensor* left,
                                                  const treadle_tensor* right,
                                                  const treadle_tensor* output,
                                                  const treadle_context* context);
TREADLE_API treadle_status treadle_matmul_forward_quantized(
    const treadle_matmul* matmul, const treadle_tensor* left, const treadle_tensor* right,
    const treadle_tensor* output, const treadle_matmul_quantization* quantization,
    const treadle_context* context);

// Conv

typedef struct treadle_conv treadle_conv;

enum {
  TREADLE_ALGORITHM_AUTOMATIC = 0,
  TREADLE_ALGORITHM_DIRECT = 1,
  TREADLE_ALGORITHM_DEPTHWISE = 2,
  TREADLE_ALGORITHM_WINOGRAD = 3
};

typedef struct treadle_conv_spec {
  size_t struct_size;
  int64_t in_channels;
  int64_t out_channels;
  int64_t spatial_rank;  ///< 1 to 3: the length of each list below.
  const int64_t* kernel;
  const int64_t* stride;
  const int64_t* dilation;
  const int64_t* padding;         ///< Zeros before each axis. If transposed, outputs cut from it.
  const int64_t* padding_end;     ///< The same after each axis. By default, `padding`.
  const int64_t* output_padding;  ///< If transposed, outputs added to the end of each axis.
  int64_t groups;                 ///< By default, 1.
  int64_t transposed;             ///< 0 or 1.
  int64_t activation;
  float clamp_min;  ///< Both of TREADLE_ACTIVATION_CLAMP alone.
  float clamp_max;
  int64_t weight_type;
  int64_t math;
  int64_t output_type;
  int64_t algorithm;
  int64_t no_winograd;  ///< 1 keeps TREADLE_ALGORITHM_AUTOMATIC from choosing it.
  int64_t quantize;
  double slope;  ///< Of TREADLE_ACTIVATION_LEAKY_RELU alone.
} treadle_conv_spec;

TREADLE_API treadle_status treadle_conv_create(const treadle_conv_spec* spec, treadle_conv** conv);
TREADLE_API void treadle_conv_destroy(treadle_conv* conv);

TREADLE_API treadle_status treadle_conv_packed_bytes(const treadle_conv* conv, size_t* bytes);
TREADLE_API treadle_status treadle_conv_pack(const treadle_conv* conv, const treadle_tensor* weight,
                                             const treadle_tensor* bias, void* packed,
                                             size_t packed_bytes, const treadle_context* context);
TREADLE_API treadle_status treadle_conv_pack_weights(const treadle_conv* conv,
                                                     const treadle_weights* weights, void* packed,
                                                     size_t packed_bytes,
                                                     const treadle_context* context);

/// These two read only the input's shape. `shape` receives as many sizes as it has.
TREADLE_API treadle_status treadle_conv_output_shape(const treadle_conv* conv,
                                                     const treadle_tensor* input, int64_t* shape);
TREADLE_API treadle_status treadle_conv_scratch_bytes(const treadle_conv* conv,
                                                      const treadle_tensor* input, int32_t workers,
                                                      int32_t pass, size_t* bytes);

TREADLE_API treadle_status treadle_conv_forward(const treadle_conv* conv,
                                                const treadle_forward_args* args,
                                                const treadle_context* context);
TREADLE_API treadle_status treadle_conv_backward(const treadle_conv* conv,
                                                 const treadle_backward_args* args,
                                                 const treadle_context* context);

// Rnn

typedef struct treadle_rnn treadle_rnn;

enum { TREADLE_CELL_LSTM = 0, TREADLE_CELL_GRU = 1, TREADLE_CELL_TANH = 2, TREADLE_CELL_RELU = 3 };

typedef struct treadle_rnn_spec {
  size_t struct_size;
  int64_t cell;
  int64_t input_size;
  int64_t hidden_size;
  int64_t projection_size;  ///< Of an LSTM alone. By default, none.
  int64_t layers;           ///< By default, 1.
  int64_t bidirectional;    ///< 0 or 1.
  int64_t weight_type;
  int64_t math;
  int64_t output_type;
  int64_t quantize;
} treadle_rnn_spec;

/// The weights, or their gradients, of one direction of one layer. Calls take an array, with the
/// direction changing fastest. Its entries have one `struct_size`, which is the step between them.
/// Translating an array of more than 16 allocates.
typedef struct treadle_rnn_weights {
  size_t struct_size;
  const treadle_tensor* input_weight;
  const treadle_tensor* hidden_weight;
  const treadle_tensor* input_bias;
  const treadle_tensor* hidden_bias;
  const treadle_tensor* projection;
} treadle_rnn_weights;

/// It takes either `packed` or `weights`. All that follows them is optional.
typedef struct treadle_rnn_forward_args {
  size_t struct_size;
  const treadle_tensor* input;
  const treadle_tensor* output;
  const void* packed;
  size_t packed_bytes;
  const treadle_rnn_weights* weights;
  size_t weights_count;
  const treadle_tensor* initial_hidden;  ///< By default, zeros.
  const treadle_tensor* initial_cell;
  const treadle_tensor* final_hidden;  ///< A final state may be the initial one itself.
  const treadle_tensor* final_cell;
  const int64_t* lengths;  ///< Of each sequence.
  size_t lengths_count;
  const int64_t* batch_sizes;  ///< Of each step.
  size_t batch_sizes_count;
  double dropout;
  uint64_t seed;
  void* workspace;  ///< Aligned to 4 bytes or better 64. It receives all that backward needs.
  size_t workspace_bytes;
} treadle_rnn_forward_args;

/// An incoming gradient that is not given counts as zeros, and only the outgoing ones that are
/// given are computed.
typedef struct treadle_rnn_backward_args {
  size_t struct_size;
  const void* workspace;  ///< As the forward pass filled it.
  size_t workspace_bytes;
  const treadle_rnn_weights* weights;
  size_t weights_count;
  const int64_t* lengths;  ///< Both lists as they were given to the forward pass.
  size_t lengths_count;
  const int64_t* batch_sizes;
  size_t batch_sizes_count;
  const treadle_tensor* output_gradient;
  const treadle_tensor* final_hidden_gradient;
  const treadle_tensor* final_cell_gradient;
  const treadle_tensor* input_gradient;
  const treadle_tensor* initial_hidden_gradient;
  const treadle_tensor* initial_cell_gradient;
  const treadle_rnn_weights* weight_gradients;  ///< NULL, or `weights_count` of them.
  int64_t accumulate;                           ///< 1 adds to `weight_gradients`.
} treadle_rnn_backward_args;

TREADLE_API treadle_status treadle_rnn_create(const treadle_rnn_spec* spec, treadle_rnn** rnn);
TREADLE_API void treadle_rnn_destroy(treadle_rnn* rnn);

TREADLE_API treadle_status treadle_rnn_packed_bytes(const treadle_rnn* rnn, size_t* bytes);
TREADLE_API treadle_status treadle_rnn_pack(const treadle_rnn* rnn,
                                            const treadle_rnn_weights* weights,
                                            size_t weights_count, void* packed, size_t packed_bytes,
                                            const treadle_context* context);

/// Enough for any call of that pass with up to these sizes and up to `workers` workers.
TREADLE_API treadle_status treadle_rnn_scratch_bytes(const treadle_rnn* rnn, int64_t steps,
                                                     int64_t batch, int32_t workers, int32_t pass,
                                                     size_t* bytes);
/// For an input of that many rows, padding included.
TREADLE_API treadle_status treadle_rnn_workspace_bytes(const treadle_rnn* rnn, int64_t rows,
                                                       size_t* bytes);

TREADLE_API treadle_status treadle_rnn_forward(const treadle_rnn* rnn,
                                               const treadle_rnn_forward_args* args,
                                               const treadle_context* context);
TREADLE_API treadle_status treadle_rnn_backward(const treadle_rnn* rnn,
                                                const treadle_rnn_backward_args* args,
                                                const treadle_context* context);

// Models, from ONNX files

/// Immutable, so any number of threads may share it. A session runs it, one call at a time.
typedef struct treadle_model treadle_model;
typedef struct treadle_session treadle_session;

typedef struct treadle_model_options {
  size_t struct_size;
  int64_t quantize;   ///< Of the layers whose weights are float constants.
  int64_t fast_math;  ///< 1 lets f32 be multiplied in bf16, on a CPU with instructions for it.
  int64_t threads;    ///< Unless a context names its own. By default, all that the process may use.
} treadle_model_options;

/// An input or an output, as the file describes it. It lasts as long as its model.
typedef struct treadle_tensor_info {
  size_t struct_size;
  const char* name;
  int64_t type;
  int64_t rank;                   ///< -1 if the file leaves it open.
  const int64_t* shape;           ///< -1 for a size that depends on the call.
  const char* const* axis_names;  ///< "" for an axis that has none.
} treadle_tensor_info;

/// NULL options select every default. A file that is missing, damaged or not supported is a
/// TREADLE_BAD_ARGUMENT.
TREADLE_API treadle_status treadle_model_load(const char* path,
                                              const treadle_model_options* options,
                                              const treadle_context* context,
                                              treadle_model** model);
TREADLE_API treadle_status treadle_model_load_bytes(const void* file, size_t file_bytes,
                                                    const treadle_model_options* options,
                                                    const treadle_context* context,
                                                    treadle_model** model);
/// Its sessions stay valid.
TREADLE_API void treadle_model_destroy(treadle_model* model);

/// Each gives the model's own list of `*count` pointers.
TREADLE_API treadle_status treadle_model_inputs(const treadle_model* model,
                                                const treadle_tensor_info* const** inputs,
                                                size_t* count);
TREADLE_API treadle_status treadle_model_outputs(const treadle_model* model,
                                                 const treadle_tensor_info* const** outputs,
                                                 size_t* count);
/// `*value` is NULL if the file lacks the key.
TREADLE_API treadle_status treadle_model_metadata(const treadle_model* model, const char* key,
                                                  const char** value);

TREADLE_API treadle_status treadle_session_create(const treadle_model* model,
                                                  treadle_session** session);
TREADLE_API void treadle_session_destroy(treadle_session* session);

/// Both lists are whole, and in the model's order. `outputs` receives dense tensors that last until
/// the session's next call, which may take them as inputs. The context's scratch is not used.
TREADLE_API treadle_status treadle_session_run(treadle_session* session,
                                               const treadle_tensor* const* inputs,
                                               size_t inputs_count, const treadle_tensor** outputs,
                                               size_t outputs_count,
                                               const treadle_context* context);

/// For a decoder, whose outputs include its inputs of keys and values with more positions after
/// them. Those outputs then have gaps between their heads, as their strides say, and must not be
/// written. The next call that takes one as its input appends to it, and copies none of its past.
TREADLE_API treadle_status treadle_session_grow_caches_in_place(treadle_session* session);

// What the whole process shares

/// The library's version, such as "0.1.0".
TREADLE_API const char* treadle_version(void);

/// The kernels in use, such as "avx2". It fails if TREADLE_MAX_ISA holds an unknown name.
TREADLE_API treadle_status treadle_isa(const char** name);

typedef struct treadle_cache_stats {
  size_t struct_size;
  size_t entries;
  size_t bytes;
  size_t limit;
  uint64_t hits;
  uint64_t misses;
  uint64_t evictions;
} treadle_cache_stats;

/// Creating an operator looks its spec up in the cache. The caller sets `stats->struct_size`, and
/// gets zeros in any fields that the library lacks.
TREADLE_API treadle_status treadle_get_cache_stats(treadle_cache_stats* stats);
/// The least recently used entries leave first. Operators that exist stay valid.
TREADLE_API treadle_status treadle_set_cache_limit(size_t bytes);
/// Drops every entry and zeroes the counters.
TREADLE_API treadle_status treadle_clear_cache(void);

#ifdef __cplusplus
}
#endif
