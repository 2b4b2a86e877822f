// Treadle's Rnn on packed weights, with scratch given beforehand.
#include <cstddef>
#include <cstdint>
#include <vector>

#include "job.hpp"
#include "rnn_call.hpp"
#include "treadle/treadle.hpp"

namespace bench {
namespace {

using treadle::DataType;
using treadle::Index;
using treadle::TensorView;

DataType tensor_type(const RnnCall& call) { return call.bf16 ? DataType::bf16 : DataType::f32; }

TensorView dense(void* data, DataType type, const treadle::Dims& shape) {
  if (data == nullptr) return {};
  return {data, type, shape, treadle::dense_strides(shape)};
}

treadle::RnnSpec spec_of(const RnnCall& call) {
  return {.cell = call.gru ? treadle::Cell::gru : treadle::Cell::lstm,
          .input_size = call.input_size,
          .hidden_size = call.hidden_size,
          .projection_size = call.projection_size,
          .layers = call.layers,
          .bidirectional = call.directions == 2,
          .weight_type = tensor_type(call),
          .math = call.bf16 ? treadle::Math::bf16 : treadle::Math::f32,
          .output_type = tensor_type(call)};
}

std::vector<treadle::RnnWeights> weights_of(const RnnCall& call) {
  const DataType type = tensor_type(call);
  const Index rows = call.gates() * call.hidden_size;
  std::vector<treadle::RnnWeights> weights;
  for (Index index = 0; index < call.layers * call.directions; ++index) {
    const RnnWeightData& data = call.weights[index];
    const Index inputs = index < call.directions ? call.input_size : call.directions * call.width();
    weights.push_back(
        {.input_weight = dense(data.input_weight, type, {rows, inputs}),
         .hidden_weight = dense(data.hidden_weight, type, {rows, call.width()}),
         .input_bias = dense(data.input_bias, DataType::f32, {rows}),
         .hidden_bias = dense(data.hidden_bias, DataType::f32, {rows}),
         .projection = dense(data.projection, type, {call.projection_size, call.hidden_size})});
  }
  return weights;
}

treadle::RnnExtras extras_of(const RnnCall& call) {
  const auto state = [&](float* data, Index size) {
    return dense(data, DataType::f32, {call.layers * call.directions, call.batch, size});
  };
  return {.initial_hidden = state(call.initial_hidden, call.width()),
          .initial_cell = state(call.initial_cell, call.hidden_size),
          .final_hidden = state(call.final_hidden, call.width()),
          .final_cell = state(call.final_cell, call.hidden_size),
          .lengths = {call.lengths, call.lengths ? static_cast<std::size_t>(call.batch) : 0}};
}

class PackedRnn : public Job {
 public:
  explicit PackedRnn(const RnnCall& call)
      : rnn_(spec_of(call)),
        packed_(rnn_.pack(weights_of(call))),
        scratch_(rnn_.scratch_bytes(call.steps, call.batch, treadle::worker_count())),
        input_(dense(call.input, tensor_type(call), {call.steps, call.batch, call.input_size})),
        output_(dense(call.output, tensor_type(call),
                      {call.steps, call.batch, call.directions * call.width()})),
        extras_(extras_of(call)) {}

  void run(std::int64_t calls) override {
    const treadle::Context context{.scratch = scratch_};
    for (std::int64_t call = 0; call < calls; ++call) {
      rnn_.forward(input_, packed_, output_, context, extras_);
    }
  }

 private:
  treadle::Rnn rnn_;
  treadle::PackedWeights packed_;
  std::vector<std::byte> scratch_;
  treadle::ConstTensorView input_;
  TensorView output_;
  treadle::RnnExtras extras_;
};

}  // namespace

BENCH_API Job* bench_rnn(const RnnCall* call) { return make_job<PackedRnn>(*call); }

}  // namespace bench
