#pragma once

#include <cstdint>

namespace bench {

/// output = input * transposed weight + bias, on the harness's dense tensors.
/// `_Call` in bench/linear/native_loops.py mirrors it.
struct LinearCall {
  std::int64_t rows;
  std::int64_t in_features;
  std::int64_t out_features;
  void* input;
  void* weight;
  float* bias;
  void* output;
  bool bf16;  ///< The type of input, weight and output.
  bool fast_math;
};

}  // namespace bench
