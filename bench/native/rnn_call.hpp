#pragma once

#include <cstdint>

namespace bench {

struct RnnWeightData {
  void* input_weight;
  void* hidden_weight;
  float* input_bias;
  float* hidden_bias;
  void* projection;
};

/// Recurrent layers on the harness's dense tensors, time first.
/// `_Call` in bench/rnn/native_loops.py mirrors it.
struct RnnCall {
  std::int64_t layers;
  std::int64_t directions;
  std::int64_t steps;
  std::int64_t batch;
  std::int64_t input_size;
  std::int64_t hidden_size;
  std::int64_t projection_size;
  void* input;
  void* output;
  float* initial_hidden;
  float* initial_cell;
  float* final_hidden;
  float* final_cell;
  const std::int64_t* lengths;  ///< Null if every sequence has all the steps.
  /// For Treadle, one for each layer and direction. For oneDNN, one that holds them all, in its
  /// order of gates and with a single bias.
  const RnnWeightData* weights;
  bool gru;   ///< Or else LSTM.
  bool bf16;  ///< The type of input, weights and output.

  std::int64_t gates() const { return gru ? 3 : 4; }
  std::int64_t width() const { return projection_size != 0 ? projection_size : hidden_size; }
};

}  // namespace bench
