#pragma once

#include <cstdint>

#include "precision.hpp"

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
  Precision precision;
};

}  // namespace bench
