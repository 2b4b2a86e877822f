#include "base/tensor_matrix.hpp"
#include "ops/conv/operator.hpp"
#include "ops/forward_arguments.hpp"
#include "runtime/trace.hpp"

namespace treadle {

void Conv::Operator::forward(const ConstTensorView& input, std::byte* packed, const Weights& plain,
                             const TensorView& output, const Context& context,
                             const Extras& extras) const {
  const Trace trace;
  const GivenScales scales = packed == nullptr ? check_weights(plain) : GivenScales{};
  const ForwardArguments given(types, input, plain, output, extras);
  check_tensor(given.input);
  given.check(output_shape("input", input.shape));

  const Filter filter(to_output.correlation(), given.weight);
  const Sink sink{Image::of(given.output), Image::of(given.residual),
                  Image::of(given.preactivation), spec.activation, extras.output_quantization};
  const Correlator::Call call(
      to_output, {pixel_sizes(input.shape), pixel_sizes(output.shape)},
      {.image = Image::of(given.input), .quantization = extras.input_quantization}, sink,
      {packed, packed == nullptr ? &filter : nullptr, as_rows(given.bias), scales},
      worker_count(context));
  run_team(context, call.needs(), [&](Worker& worker) { call.run(worker); });
  trace.finish("conv forward", "kernel=", call.kernel(), " algorithm=", call.algorithm(),
               " input=", input.shape, " output=", output.shape, " taps=", spec.kernel,
               " groups=", spec.groups, " weights=", packed != nullptr ? "packed" : "plain",
               " math=", spec.math, " tiles=", call.tiles(), " tripped=", call.tripped(),
               " workers=", call.needs().workers);
}

void Conv::forward(const ConstTensorView& input, const PackedWeights& weights,
                   const TensorView& output, const Context& context, const Extras& extras) const {
  operator_->forward(input, operator_->frame.open(weights), {}, output, context, extras);
}

void Conv::forward(const ConstTensorView& input, const Weights& weights, const TensorView& output,
                   const Context& context, const Extras& extras) const {
  check_may_be_plain(spec().quantize);
  operator_->forward(input, nullptr, weights, output, context, extras);
}

}  // namespace treadle
