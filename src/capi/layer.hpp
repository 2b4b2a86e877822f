// The calls that Linear and Conv share.
#pragma once

#include "capi/arguments.hpp"
#include "treadle/layer_tensors.hpp"

namespace treadle::capi {

/// From any struct that has these four fields.
template <class Fields>
Weights read_weights(const Fields& given) {
  return {read_tensor("weight", given.weight), read_tensor("bias", given.bias),
          read_tensor("scales", given.scales), read_tensor("zero_points", given.zero_points)};
}

template <class Layer>
void pack(const Layer& layer, const treadle_weights* weights, void* packed,
          std::size_t packed_bytes, const treadle_context* context) {
  layer.pack_into(read_memory("packed", packed, packed_bytes),
                  read_weights(read_struct("weights", weights)), HostContext(context));
}

template <class Layer>
void forward(const Layer& layer, const treadle_forward_args* given,
             const treadle_context* context) {
  const treadle_forward_args args = read_struct("args", given);
  const PackedWeights packed =
      read_packed(args.packed, args.packed_bytes,
                  args.weight != nullptr || args.bias != nullptr || args.scales != nullptr ||
                      args.zero_points != nullptr);
  const auto run = [&](const auto& weights) {
    layer.forward(
        read_tensor("input", args.input), weights, read_tensor("output", args.output),
        HostContext(context),
        {.residual = read_tensor("residual", args.residual),
         .preactivation = read_tensor("preactivation", args.preactivation),
         .input_quantization = read_quantization("input_quantization", args.input_quantization),
         .output_quantization =
             read_quantization("output_quantization", args.output_quantization)});
  };
  if (args.packed != nullptr) {
    run(packed);
  } else {
    run(read_weights(args));
  }
}

template <class Layer>
void backward(const Layer& layer, const treadle_backward_args* given,
              const treadle_context* context) {
  const treadle_backward_args args = read_struct("args", given);
  layer.backward({.output_gradient = read_tensor("output_gradient", args.output_gradient),
                  .input = read_tensor("input", args.input),
                  .weight = read_tensor("weight", args.weight),
                  .preactivation = read_tensor("preactivation", args.preactivation),
                  .input_gradient = read_tensor("input_gradient", args.input_gradient),
                  .weight_gradient = read_tensor("weight_gradient", args.weight_gradient),
                  .bias_gradient = read_tensor("bias_gradient", args.bias_gradient),
                  .residual_gradient = read_tensor("residual_gradient", args.residual_gradient),
                  .accumulate = read_flag("accumulate", args.accumulate)},
                 HostContext(context));
}

}  // namespace treadle::capi
