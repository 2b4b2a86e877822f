// Treadle's Conv, with scratch given beforehand: forward on packed weights, backward on plain ones.
#include <cstddef>
#include <cstdint>
#include <vector>

#include "conv_call.hpp"
#include "job.hpp"
#include "treadle/treadle.hpp"

namespace bench {
namespace {

using treadle::DataType;
using treadle::Dims;

DataType tensor_type(const ConvCall& call) { return call.bf16 ? DataType::bf16 : DataType::f32; }

treadle::TensorView view(const ConvCall& call, void* data, const Sizes& shape) {
  return {data, tensor_type(call), Dims(shape), Dims(channels_last_strides(shape))};
}

treadle::ConvSpec spec_of(const ConvCall& call) {
  return {.in_channels = call.in_channels,
          .out_channels = call.out_channels,
          .kernel = Dims(call.each(&ConvAxis::kernel)),
          .stride = Dims(call.each(&ConvAxis::stride)),
          .dilation = Dims(call.each(&ConvAxis::dilation)),
          .padding = Dims(call.each(&ConvAxis::padding)),
          .padding_end = Dims(call.each(&ConvAxis::padding_end)),
          .groups = call.groups,
          .weight_type = tensor_type(call),
          .math = call.bf16 ? treadle::Math::bf16 : treadle::Math::f32,
          .output_type = tensor_type(call)};
}

class PackedConv : public Job {
 public:
  explicit PackedConv(const ConvCall& call)
      : conv_(spec_of(call)),
        packed_(conv_.pack(view(call, call.weight, call.weight_shape()),
                           {call.bias, {call.out_channels}})),
        input_(view(call, call.input, call.input_shape())),
        output_(view(call, call.output, call.output_shape())),
        scratch_(conv_.scratch_bytes(input_.shape, treadle::worker_count())) {}

  void run(std::int64_t calls) override {
    const treadle::Context context{.scratch = scratch_};
    for (std::int64_t call = 0; call < calls; ++call) {
      conv_.forward(input_, packed_, output_, context);
    }
  }

 private:
  treadle::Conv conv_;
  treadle::PackedWeights packed_;
  treadle::ConstTensorView input_;
  treadle::TensorView output_;
  std::vector<std::byte> scratch_;
};

class ConvGradients : public Job {
 public:
  explicit ConvGradients(const ConvCall& call)
      : conv_(spec_of(call)),
        tensors_{.output_gradient = view(call, call.output_gradient, call.output_shape()),
                 .input = view(call, call.input, call.input_shape()),
                 .weight = view(call, call.weight, call.weight_shape()),
                 .input_gradient = view(call, call.input_gradient, call.input_shape()),
                 .weight_gradient = view(call, call.weight_gradient, call.weight_shape())},
        scratch_(conv_.scratch_bytes(tensors_.input.shape, treadle::worker_count(),
                                     treadle::Pass::backward)) {}

  void run(std::int64_t calls) override {
    const treadle::Context context{.scratch = scratch_};
    for (std::int64_t call = 0; call < calls; ++call) conv_.backward(tensors_, context);
  }

 private:
  treadle::Conv conv_;
  treadle::Gradients tensors_;
  std::vector<std::byte> scratch_;
};

}  // namespace

BENCH_API Job* bench_conv(const ConvCall* call) { return make_job<PackedConv>(*call); }

BENCH_API Job* bench_conv_gradients(const ConvCall* call) { return make_job<ConvGradients>(*call); }

}  // namespace bench
