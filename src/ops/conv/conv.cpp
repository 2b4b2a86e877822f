// Construction, shapes and packing.
#include <algorithm>

#include "base/tensor_matrix.hpp"
#include "ops/conv/axis_lists.hpp"
#include "ops/conv/operator.hpp"
#include "ops/forward_arguments.hpp"
#include "runtime/cache.hpp"
#include "runtime/cpu.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

ConvSpec completed(ConvSpec spec) {
  const Index taps = check_kernel(spec.kernel);
  const Dims ones = filled(spec.kernel, 1);
  const Dims zeros = filled(spec.kernel, 0);
  spec.stride = completed_list("stride", spec.stride, ones, 1);
  spec.dilation = completed_list("dilation", spec.dilation, ones, 1);
  spec.padding = completed_list("padding", spec.padding, zeros, 0);
  spec.padding_end = completed_list("padding_end", spec.padding_end, spec.padding, 0);
  spec.output_padding = completed_list("output_padding", spec.output_padding, zeros, 0);
  if (!spec.transposed && spec.output_padding != zeros) {
    fail("output_padding is ", spec.output_padding, ", expected none unless transposed");
  }

  check_size("in_channels", spec.in_channels);
  check_size("out_channels", spec.out_channels);
  check_size("groups", spec.groups, 1);
  if (spec.in_channels % spec.groups != 0 || spec.out_channels % spec.groups != 0) {
    fail("groups is ", spec.groups, ", expected a divisor of in_channels ", spec.in_channels,
         " and out_channels ", spec.out_channels);
  }
  const Index pairs = checked_product(larger(spec.in_channels, spec.groups),
                                      larger(spec.out_channels / spec.groups, 1), "weight");
  checked_product(pairs, taps, "weight");
  LayerTypes(spec).check();
  if (spec.algorithm > ConvAlgorithm::winograd) {
    fail("algorithm is number ", static_cast<int>(spec.algorithm), ", expected a ConvAlgorithm");
  }
  if (spec.algorithm != ConvAlgorithm::automatic &&
      (spec.quantize != Quantize::none || is_integer(spec.weight_type))) {
    fail("algorithm is number ", static_cast<int>(spec.algorithm), ", expected automatic in int8");
  }
  return spec;
}

Correlation forward_correlation(const ConvSpec& spec) {
  Correlation correlation{.kernels = &active_kernels(),
                          .math = spec.math,
                          .scatters = spec.transposed,
                          .groups = spec.groups,
                          .inputs = spec.in_channels / spec.groups,
                          .outputs = spec.out_channels / spec.groups,
                          .kernel = on_pixel_axes(spec.kernel, 1),
                          .stride = on_pixel_axes(spec.stride, 1),
                          .dilation = on_pixel_axes(spec.dilation, 1),
                          .padding = on_pixel_axes(spec.padding, 0)};
  if (spec.algorithm == ConvAlgorithm::winograd && !WinogradTiles::applies(correlation)) {
    fail("algorithm is winograd for kernel ", spec.kernel, ", stride ", spec.stride,
         " and dilation ", spec.dilation,
         ", expected a kernel of 3, 3x3 or up to 7x3x3 with neither, and some channels");
  }
  if (spec.algorithm == ConvAlgorithm::depthwise && !DepthwiseWeights::applies(correlation)) {
    fail("algorithm is depthwise for groups of ", correlation.inputs, " inputs and ",
         correlation.outputs, " outputs, expected 1 to 16 of each, or one input");
  }
  if (is_integer(spec.weight_type)) correlation.encoding = LayerTypes(spec).given_encoding();
  if (spec.quantize != Quantize::none) correlation.encoding = quantized_encoding(correlation);
  return correlation;
}

/// All that packed weights depend on. The lists are last, since a long text is cut.
std::string describe(const ConvSpec& spec) {
  return join(spec.transposed ? "transposed " : "", "Conv channels=", spec.in_channels, ">",
              spec.out_channels, " groups=", spec.groups, " activation=", spec.activation,
              " types=", spec.weight_type, ",", spec.math, ",", spec.output_type,
              " algorithm=", static_cast<int>(spec.algorithm), spec.winograd ? "" : " no_winograd",
              spec.quantize == Quantize::none ? "" : " int8", spec.reduced_range ? " reduced" : "",
              " kernel=", spec.kernel, " stride=", spec.stride, " dilation=", spec.dilation,
              " padding=", spec.padding, spec.padding_end, spec.output_padding);
}

}  // namespace

Conv::Operator::Operator(const ConvSpec& complete_spec)
    : spec(complete_spec),
      types(spec),
      // Whether Winograd is cheaper depends on the batch, and with `quantize` no result may.
      to_output(forward_correlation(spec), spec.algorithm,
                spec.winograd && spec.quantize == Quantize::none),
      to_input(to_output.correlation().reversed(), spec.algorithm, spec.winograd),
      frame(describe(spec), to_output.packed_bytes()) {}

Dims Conv::Operator::weight_shape() const {
  const Index first = spec.transposed ? spec.in_channels : spec.out_channels;
  std::array<Index, 5> shape{first, (spec.in_channels + spec.out_channels - first) / spec.groups};
  std::ranges::copy(spec.kernel, shape.begin() + 2);
  return Dims(std::span(shape).first(2 + spec.kernel.rank()));
}

GivenScales Conv::Operator::check_weights(const Weights& weights) const {
  const Argument weight("weight", weights.weight);
  check_tensor(weight.of_any_type(types.takes_integers()), weight_shape());
  check_type(weight, spec.weight_type);
  types.check_range(weights.weight);
  return types.checked_scales(weights, spec.out_channels);
}

Dims Conv::Operator::output_shape(std::string_view name, const Dims& input) const {
  checked_elements(name, input);
  if (input.rank() != spec.kernel.rank() + 2 || input[1] != spec.in_channels) {
    fail(name, " has shape ", input, ", expected a batch, ", spec.in_channels, " channels and ",
         spec.kernel.rank(), " spatial axes");
  }
  Dims output = input;
  output[1] = spec.out_channels;
  for (int axis = 0; axis < spec.kernel.rank(); ++axis) {
    const Index size = input[axis + 2];
    const Index reach = (spec.kernel[axis] - 1) * spec.dilation[axis] + 1;
    const Index padding = spec.padding[axis] + spec.padding_end[axis];
    const Index slack = spec.transposed
                            ? checked_product(larger(size - 1, 0), spec.stride[axis], "output") +
                                  reach + spec.output_padding[axis] - padding - 1
                            : size + padding - reach;
    if (slack < 0 || (spec.transposed && size == 0)) {
      fail(name, " has shape ", input, ", expected enough for one output of kernel ", spec.kernel,
           " with dilation ", spec.dilation, " and padding ", spec.padding, " and ",
           spec.padding_end);
    }
    output[axis + 2] = (spec.transposed ? slack : slack / spec.stride[axis]) + 1;
  }
  checked_elements("output", output);
  return output;
}

Conv::Conv(const ConvSpec& spec) {
  const ConvSpec complete = completed(spec);
  std::string key =
      cache_key("conv", spec.in_channels, spec.out_channels, spec.groups, spec.transposed,
                spec.activation.kind, spec.activation.min, spec.activation.max,
                spec.activation.slope, spec.weight_type, spec.math, spec.output_type,
                spec.algorithm, spec.winograd, spec.quantize, spec.reduced_range);
  for (int axis = 0; axis < complete.kernel.rank(); ++axis) {
    key += cache_key("", complete.kernel[axis], complete.stride[axis], complete.dilation[axis],
                     complete.padding[axis], complete.padding_end[axis],
                     complete.output_padding[axis]);
  }
  operator_ = cached_operator<Operator>(key, complete);
}

const ConvSpec& Conv::spec() const { return operator_->spec; }

bool Conv::is_quantized() const {
  return operator_->to_output.correlation().encoding != Encoding::floats;
}

Dims Conv::output_shape(const Dims& input) const { return operator_->output_shape("input", input); }

std::size_t Conv::packed_bytes() const { return operator_->frame.bytes(); }

PackedWeights Conv::pack(const ConstTensorView& weight, const ConstTensorView& bias,
                         const Context& context) const {
  return pack(Weights{weight, bias}, context);
}

PackedWeights Conv::pack_into(std::span<std::byte> memory, const ConstTensorView& weight,
                              const ConstTensorView& bias, const Context& context) const {
  return pack_into(memory, Weights{weight, bias}, context);
}

PackedWeights Conv::pack(const Weights& weights, const Context& context) const {
  operator_->check_weights(weights);
  PackedWeights packed = operator_->frame.allocate();
  pack_into(writable_bytes(packed), weights, context);
  return packed;
}

PackedWeights Conv::pack_into(std::span<std::byte> memory, const Weights& weights,
                              const Context& context) const {
  const Trace trace;
  const Operator& op = *operator_;
  const GivenScales scales = op.check_weights(weights);
  std::byte* payload = op.frame.begin(memory);
  check_apart(memory.first(op.frame.bytes()), weights);

  const Filter filter(op.to_output.correlation(), {"weight", weights.weight});
  const CallWeights plain{nullptr, &filter, as_rows({"bias", weights.bias}), scales};
  const int workers = workers_for(double(op.frame.bytes()) / 4, worker_count(context));
  run_team(context, op.to_output.pack_needs(workers),
           [&](Worker& worker) { op.to_output.pack(worker, plain, payload); });
  trace.finish("conv pack", "weight=", weights.weight.shape, " bytes=", op.frame.bytes(),
               " workers=", workers);
  return op.frame.seal(memory);
}

std::size_t Conv::scratch_bytes(const Dims& input, int workers, Pass pass) const {
  check_size("workers", workers, 1);
  const Dims output = output_shape(input);
  const Extents extents{pixel_sizes(input), pixel_sizes(output)};
  TeamNeeds needs = operator_->to_output.pack_needs(workers);
  needs.include(pass == Pass::forward ? operator_->to_output.needs_bound(extents, workers)
                                      : operator_->backward_needs_bound(extents, workers));
  return needs.scratch_bytes();
}

}  // namespace treadle
