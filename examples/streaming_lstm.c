// An LSTM that takes a stream one frame at a time, as an audio callback would. After start-up it
// allocates nothing.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <treadle/treadle.h>

enum { FEATURES = 40, HIDDEN = 64, GATES = 4 * HIDDEN, FRAMES = 200 };

typedef struct {
  float hidden[HIDDEN];
  float cell[HIDDEN];
} State;

static float input_weight[GATES * FEATURES];
static float hidden_weight[GATES * HIDDEN];

static void check(treadle_status status) {
  if (status == TREADLE_OK) return;
  fprintf(stderr, "%s\n", treadle_error_message());
  exit(EXIT_FAILURE);
}

static void randomise(float* values, int count, float limit) {
  for (int i = 0; i < count; ++i) values[i] = limit * (float)(2.0 * rand() / RAND_MAX - 1);
}

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

static void step_by_hand(const float* frame, State* state) {
  float gates[GATES] = {0};
  for (int g = 0; g < GATES; ++g) {
    for (int i = 0; i < FEATURES; ++i) gates[g] += input_weight[g * FEATURES + i] * frame[i];
    for (int i = 0; i < HIDDEN; ++i) gates[g] += hidden_weight[g * HIDDEN + i] * state->hidden[i];
  }
  for (int i = 0; i < HIDDEN; ++i) {
    state->cell[i] *= sigmoid(gates[HIDDEN + i]);
    state->cell[i] += sigmoid(gates[i]) * tanhf(gates[2 * HIDDEN + i]);
    state->hidden[i] = sigmoid(gates[3 * HIDDEN + i]) * tanhf(state->cell[i]);
  }
}

int main(void) {
  randomise(input_weight, GATES * FEATURES, 0.1F);
  randomise(hidden_weight, GATES * HIDDEN, 0.1F);

  // Start-up: the operator, its scratch and its packed weights.
  treadle_rnn* lstm;
  check(treadle_rnn_create(
      &TREADLE_INIT(treadle_rnn_spec, .input_size = FEATURES, .hidden_size = HIDDEN), &lstm));

  treadle_context context = TREADLE_INIT(treadle_context, .threads = 1);
  check(treadle_rnn_scratch_bytes(lstm, /*steps=*/1, /*batch=*/1, /*workers=*/1,
                                  TREADLE_PASS_FORWARD, &context.scratch_bytes));
  context.scratch = malloc(context.scratch_bytes);

  const treadle_rnn_weights weights = {
      .struct_size = sizeof weights,
      .input_weight = TREADLE_TENSOR(TREADLE_F32, input_weight, GATES, FEATURES),
      .hidden_weight = TREADLE_TENSOR(TREADLE_F32, hidden_weight, GATES, HIDDEN),
  };
  size_t packed_bytes;
  check(treadle_rnn_packed_bytes(lstm, &packed_bytes));
  void* packed = malloc(packed_bytes);
  check(treadle_rnn_pack(lstm, &weights, 1, packed, packed_bytes, &context));

  // One step, which updates the state in place.
  float frame[FEATURES];
  float output[HIDDEN];
  State state = {{0}, {0}};
  const treadle_tensor* hidden = TREADLE_TENSOR(TREADLE_F32, state.hidden, 1, HIDDEN);
  const treadle_tensor* cell = TREADLE_TENSOR(TREADLE_F32, state.cell, 1, HIDDEN);
  const treadle_rnn_forward_args step = {
      .struct_size = sizeof step,
      .input = TREADLE_TENSOR(TREADLE_F32, frame, 1, FEATURES),
      .output = TREADLE_TENSOR(TREADLE_F32, output, 1, HIDDEN),
      .packed = packed,
      .packed_bytes = packed_bytes,
      .initial_hidden = hidden,
      .initial_cell = cell,
      .final_hidden = hidden,
      .final_cell = cell,
  };

  State expected = state;
  int wrong = 0;
  for (int count = 0; count < FRAMES; ++count) {
    randomise(frame, FEATURES, 1);
    check(treadle_rnn_forward(lstm, &step, &context));
    step_by_hand(frame, &expected);
    for (int i = 0; i < HIDDEN; ++i) wrong += !(fabsf(output[i] - expected.hidden[i]) < 1e-5F);
  }

  treadle_rnn_destroy(lstm);
  free(packed);
  free(context.scratch);
  printf("%d frames: %s\n", FRAMES, wrong == 0 ? "right" : "wrong");
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
