// What all parts of the C interface share: errors, options, tensors and contexts. Include
// treadle.h, which states the rules that these follow.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "treadle/api.h"

#ifdef __cplusplus
extern "C" {
#else
/// A struct with its size and the named fields set, and the rest zero. It lives to the end of the
/// enclosing block: `&TREADLE_INIT(treadle_context, .threads = 1)`.
#define TREADLE_INIT(type, ...) ((type){.struct_size = sizeof(type), __VA_ARGS__})

/// A pointer to a dense tensor, which lives as long: `TREADLE_TENSOR(TREADLE_F32, x, rows, 768)`.
#define TREADLE_TENSOR(element_type, first, ...)                               \
  (&TREADLE_INIT(treadle_tensor, .data = (void*)(first), .type = element_type, \
                 .rank = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),   \
                 .shape = (int64_t[]){__VA_ARGS__}))
#endif

// Errors

typedef int32_t treadle_status;
enum {
  TREADLE_OK = 0,
  TREADLE_BAD_ARGUMENT = 1,  ///< Found before anything is written.
  TREADLE_OUT_OF_MEMORY = 2,
  TREADLE_INTERNAL_ERROR = 3
};

/// Why this thread's last failed call failed, or "". It lasts until the thread's next failure.
TREADLE_API const char* treadle_error_message(void);

// Options

/// The type of a tensor's elements. The first three integers serve hosts that quantise by
/// themselves. The rest serve models, indices and masks. A TREADLE_BOOL is one byte of 0 or 1.
enum {
  TREADLE_F32 = 0,
  TREADLE_BF16 = 1,
  TREADLE_F16 = 2,
  TREADLE_S8 = 3,
  TREADLE_U8 = 4,
  TREADLE_S32 = 5,
  TREADLE_S16 = 6,
  TREADLE_S64 = 7,
  TREADLE_U16 = 8,
  TREADLE_U32 = 9,
  TREADLE_U64 = 10,
  TREADLE_F64 = 11,
  TREADLE_BOOL = 12
};

/// With int8, packing rounds the weights to 8 bits, and each forward pass its input. A layer that
/// would gain neither time nor memory on this CPU stays in float.
enum { TREADLE_QUANTIZE_NONE = 0, TREADLE_QUANTIZE_INT8 = 1, TREADLE_QUANTIZE_INT4 = 2 };

/// How the factors of a product are multiplied: as they are given, rounded to bf16, rounded so only
/// on a CPU that has bf16 instructions, or rounded to f16. Sums are always f32.
enum { TREADLE_MATH_F32 = 0, TREADLE_MATH_BF16 = 1, TREADLE_MATH_FAST = 2, TREADLE_MATH_F16 = 3 };

enum { TREADLE_PASS_FORWARD = 0, TREADLE_PASS_BACKWARD = 1 };

enum {
  TREADLE_ACTIVATION_NONE = 0,
  TREADLE_ACTIVATION_RELU = 1,
  TREADLE_ACTIVATION_CLAMP = 2,
  TREADLE_ACTIVATION_GELU = 3,
  TREADLE_ACTIVATION_GELU_TANH = 4,
  TREADLE_ACTIVATION_SILU = 5,
  TREADLE_ACTIVATION_TANH = 6,
  TREADLE_ACTIVATION_SIGMOID = 7,
  TREADLE_ACTIVATION_LEAKY_RELU = 8,
  TREADLE_ACTIVATION_HARDSWISH = 9,
  TREADLE_ACTIVATION_HARDSIGMOID = 10
};

// Tensors, threads and memory

/// A view of the caller's memory. Only the tensors that a call computes are written to.
typedef struct treadle_tensor {
  size_t struct_size;
  void* data;
  int64_t type;
  int64_t rank;  ///< At most 8.
  const int64_t* shape;
  const int64_t* strides;  ///< In elements. By default dense, with the last axis contiguous.
} treadle_tensor;

/// What a u8 or s8 tensor stands for: value = scale * (integer - zero_point). NULL is a scale of 1
/// and a zero point of 0.
typedef struct treadle_quantization {
  size_t struct_size;
  float scale;  ///< It has no default.
  int32_t zero_point;
} treadle_quantization;

typedef void (*treadle_task)(void* state, int32_t worker);

/// A NULL context selects every default.
typedef struct treadle_context {
  size_t struct_size;
  int64_t threads;  ///< The most threads to use. By default, all of the executor's.
  /// At least the operator's scratch bytes, of any alignment and content, for one call at a time.
  /// By default, the call allocates what it needs.
  void* scratch;
  size_t scratch_bytes;
  /// The host's threads, in place of OpenMP's or Treadle's own. It calls `task(state, worker)` for
  /// one or more distinct workers in [0, workers), and returns when those calls have. They need not
  /// run together: any one of them can finish all the work.
  void (*executor_run)(void* executor, int32_t workers, treadle_task task, void* state);
  void* executor;                ///< Handed to `executor_run`.
  int64_t executor_concurrency;  ///< How many workers `executor_run` can run at once: 1 or more.
} treadle_context;

/// The most workers that a call with this context uses: the count to ask for scratch bytes with.
TREADLE_API treadle_status treadle_worker_count(const treadle_context* context, int32_t* workers);

#ifdef __cplusplus
}
#endif
