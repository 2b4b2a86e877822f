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

treadle::TensorView view(void* data, const Sizes& shape, DataType type = DataType::f32) {
  return {data, type, Dims(shape), Dims(channels_last_strides(shape))};
}

treadle::ConvSpec spec_of(const ConvCall& call) {
  return in_precision(treadle::ConvSpec{.in_channels = call.in_channels,
                                        .out_channels = call.out_channels,
                                        .kernel = Dims(call.each(&ConvAxis::kernel)),
                                        .stride = Dims(call.each(&ConvAxis::stride)),
                                        .dilation = Dims(call.each(&ConvAxis::dilation)),
                                        .padding = Dims(call.each(&ConvAxis::padding)),
                                        .padding_end = Dims(call.each(&ConvAxis::padding_end)),
                                        .groups = call.groups},
                      call.precision);
}

class PackedConv : public Job {
 public:
  explicit PackedConv(const ConvCall& call)
      : conv_(spec_of(call)),
        packed_(conv_.pack({view(call.weight, call.weight_shape(), conv_.spec().weight_type),
                            {call.bias, {call.out_channels}},
                            weight_scales(call.precision)})),
        input_(view(call.input, call.input_shape(), input_type(call.precision))),
        output_(view(call.output, call.output_shape(), conv_.spec().output_type)),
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
        tensors_{.output_gradient = view(call.output_gradient, call.output_shape()),
                 .input = view(call.input, call.input_shape()),
                 .weight = view(call.weight, call.weight_shape()),
                 .input_gradient = view(call.input_gradient, call.input_shape()),
                 .weight_gradient = view(call.weight_gradient, call.weight_shape())},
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
