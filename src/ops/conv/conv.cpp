// Construction, shapes and packing.
#include <algorithm>

#include "base/tensor_matrix.hpp"
#include "ops/conv/operator.hpp"
#include "runtime/cache.hpp"
#include "runtime/cpu.hpp"
#include "runtime/trace.hpp"

namespace treadle {
namespace {

/// Sizes of up to this many can be multiplied in pairs without overflow.
constexpr Index max_attribute = Index{1} << 30;
constexpr Index max_taps = Index{1} << 20;

Dims completed(std::string_view name, const Dims& list, const Dims& otherwise, Index least) {
  if (list.rank() == 0) return otherwise;
  if (list.rank() != otherwise.rank()) {
    fail(name, " is ", list, ", expected ", otherwise.rank(), " values, as the kernel has");
  }
  for (const Index value : list) {
    if (value < least || value > max_attribute)
      fail(name, " is ", list, ", expected ", least, " to 2^30");
  }
  return list;
}

Dims filled(Dims list, Index value) {
  for (int axis = 0; axis < list.rank(); ++axis) list[axis] = value;
  return list;
}

ConvSpec completed(ConvSpec spec) {
  if (spec.kernel.rank() < 1 || spec.kernel.rank() > 3) {
    fail("kernel is ", spec.kernel, ", expected 1, 2 or 3 sizes");
  }
  const Dims ones = filled(spec.kernel, 1);
  const Dims zeros = filled(spec.kernel, 0);
  spec.kernel = completed("kernel", spec.kernel, ones, 1);
  spec.stride = completed("stride", spec.stride, ones, 1);
  spec.dilation = completed("dilation", spec.dilation, ones, 1);
  spec.padding = completed("padding", spec.padding, zeros, 0);
  spec.padding_end = completed("padding_end", spec.padding_end, spec.padding, 0);
  spec.output_padding = completed("output_padding", spec.output_padding, zeros, 0);
  if (!spec.transposed && spec.output_padding != zeros) {
    fail("output_padding is ", spec.output_padding, ", expected none unless transposed");
  }
  const Index taps = checked_elements("kernel", spec.kernel);
  if (taps > max_taps) fail("kernel is ", spec.kernel, ", expected at most 2^20 taps");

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
  check_option("activation", spec.activation);
  check_option("weight_type", spec.weight_type);
  check_option("math", spec.math);
  check_option("output_type", spec.output_type);
  if (spec.algorithm > ConvAlgorithm::winograd) {
    fail("algorithm is number ", static_cast<int>(spec.algorithm), ", expected a ConvAlgorithm");
  }
  return spec;
}

Correlation forward_correlation(const ConvSpec& spec) {
  const auto axes = [](const Dims& list, Index leading) {
    Coordinates values{leading, leading, leading, leading};
    std::ranges::copy(list, values.end() - list.rank());
    return values;
  };
  const Correlation correlation{.kernels = &active_kernels(),
                                .math = spec.math,
                                .scatters = spec.transposed,
                                .groups = spec.groups,
                                .inputs = spec.in_channels / spec.groups,
                                .outputs = spec.out_channels / spec.groups,
                                .kernel = axes(spec.kernel, 1),
                                .stride = axes(spec.stride, 1),
                                .dilation = axes(spec.dilation, 1),
                                .padding = axes(spec.padding, 0)};
  if (spec.algorithm == ConvAlgorithm::winograd && !WinogradTiles::applies(correlation)) {
    fail("algorithm is winograd for kernel ", spec.kernel, ", stride ", spec.stride,
         " and dilation ", spec.dilation,
         ", expected a kernel of 3, 3x3 or up to 7x3x3 with neither, and some channels");
  }
  if (spec.algorithm == ConvAlgorithm::depthwise && !DepthwiseWeights::applies(correlation)) {
    fail("algorithm is depthwise for groups of ", correlation.inputs, " inputs and ",
         correlation.outputs, " outputs, expected 1 to 16 of each, or one input");
  }
  return correlation;
}

/// All that packed weights depend on. The lists are last, since a long text is cut.
std::string describe(const ConvSpec& spec) {
  return join(spec.transposed ? "transposed " : "", "Conv channels=", spec.in_channels, ">",
              spec.out_channels, " groups=", spec.groups, " activation=", spec.activation,
              " types=", spec.weight_type, ",", spec.math, ",", spec.output_type,
              " algorithm=", static_cast<int>(spec.algorithm), spec.winograd ? "" : " no_winograd",
              " kernel=", spec.kernel, " stride=", spec.stride, " dilation=", spec.dilation,
              " padding=", spec.padding, spec.padding_end, spec.output_padding);
}

}  // namespace

Conv::Operator::Operator(const ConvSpec& complete_spec)
    : spec(complete_spec),
      to_output(forward_correlation(spec), spec.algorithm, spec.winograd),
      to_input(to_output.correlation().reversed(), spec.algorithm, spec.winograd),
      frame(describe(spec), to_output.packed_bytes()) {}

Dims Conv::Operator::weight_shape() const {
  const Index first = spec.transposed ? spec.in_channels : spec.out_channels;
  std::array<Index, 5> shape{first, (spec.in_channels + spec.out_channels - first) / spec.groups};
  std::ranges::copy(spec.kernel, shape.begin() + 2);
  return Dims(std::span(shape).first(2 + spec.kernel.rank()));
}

void Conv::Operator::check_weights(const Argument& weight, const Argument& bias) const {
  check_tensor(weight, weight_shape());
  check_type(weight, spec.weight_type);
  check_optional(bias, {spec.out_channels});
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
                spec.activation.kind, spec.activation.min, spec.activation.max, spec.weight_type,
                spec.math, spec.output_type, spec.algorithm, spec.winograd);
  for (int axis = 0; axis < complete.kernel.rank(); ++axis) {
    key += cache_key("", complete.kernel[axis], complete.stride[axis], complete.dilation[axis],
                     complete.padding[axis], complete.padding_end[axis],
                     complete.output_padding[axis]);
  }
  operator_ = cached_operator<Operator>(key, complete);
}

const ConvSpec& Conv::spec() const { return operator_->spec; }

Dims Conv::output_shape(const Dims& input) const { return operator_->output_shape("input", input); }

std::size_t Conv::packed_bytes() const { return operator_->frame.bytes(); }

PackedWeights Conv::pack(const ConstTensorView& weight, const ConstTensorView& bias,
                         const Context& context) const {
  operator_->check_weights({"weight", weight}, {"bias", bias});
  PackedWeights packed = operator_->frame.allocate();
  pack_into(writable_bytes(packed), weight, bias, context);
  return packed;
}

PackedWeights Conv::pack_into(std::span<std::byte> memory, const ConstTensorView& weight,
                              const ConstTensorView& bias, const Context& context) const {
  const Trace trace;
  const Operator& op = *operator_;
  op.check_weights({"weight", weight}, {"bias", bias});
  std::byte* payload = op.frame.begin(memory);
  check_no_overlap({{"memory", raw_view(memory.first(op.frame.bytes()))}},
                   {{"weight", weight}, {"bias", bias}});

  const Filter filter(op.to_output.correlation(), {"weight", weight});
  const Matrix offsets = as_rows({"bias", bias});
  const int workers = workers_for(double(op.frame.bytes()) / 4, worker_count(context));
  run_team(context, op.to_output.pack_needs(workers),
           [&](Worker& worker) { op.to_output.pack(worker, filter, offsets, payload); });
  trace.finish("conv pack", "weight=", weight.shape, " bytes=", op.frame.bytes(),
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
