// Checks and shapes.
#include "ops/pool/pool.hpp"

#include "ops/conv/axis_lists.hpp"
#include "runtime/trace.hpp"

namespace treadle {

Pool::Pool(const PoolSpec& spec) : spec_(spec) {
  if (spec.kind == PoolKind::global_average) {
    if (spec.kernel.rank() > 0) fail("kernel is ", spec.kernel, ", expected none if global");
  } else {
    check_kernel(spec.kernel);
  }
  const Dims ones = filled(spec.kernel, 1);
  spec_.stride = completed_list("stride", spec.stride, spec.kernel, 1);
  spec_.dilation = completed_list("dilation", spec.dilation, ones, 1);
  spec_.padding = completed_list("padding", spec.padding, filled(spec.kernel, 0), 0);
  if (spec.kind != PoolKind::max && spec_.dilation != ones) {
    fail("dilation is ", spec.dilation, ", expected none for an average");
  }
  for (int axis = 0; axis < spec.kernel.rank(); ++axis) {
    if (spec_.padding[axis] > spec.kernel[axis] / 2) {
      fail("padding is ", spec.padding, ", expected at most half of kernel ", spec.kernel);
    }
  }
}

Dims Pool::output_shape(const Dims& input) const {
  checked_elements("input", input);
  const int axes = input.rank() - 2;
  const bool is_global = spec_.kind == PoolKind::global_average;
  if (is_global ? axes < 1 || axes > 3 : axes != spec_.kernel.rank()) {
    fail("input has shape ", input, ", expected a batch, channels and ",
         is_global ? "1 to 3" : join(spec_.kernel.rank()), " spatial axes");
  }
  Dims output = input;
  for (int axis = 0; axis < axes; ++axis) {
    const Index size = input[axis + 2];
    if (size == 0) fail("input has shape ", input, ", expected some pixels");
    output[axis + 2] = 1;
    if (is_global) continue;
    const Index stride = spec_.stride[axis];
    const Index padding = spec_.padding[axis];
    const Index reach = (spec_.kernel[axis] - 1) * spec_.dilation[axis] + 1;
    const Index slack = size + 2 * padding - reach + (spec_.ceil_mode ? stride - 1 : 0);
    if (slack < 0) {
      fail("input has shape ", input, ", expected enough for one output of kernel ", spec_.kernel,
           " with dilation ", spec_.dilation, " and padding ", spec_.padding);
    }
    output[axis + 2] = slack / stride + 1;
    // Rounding up must not start a window past the input.
    if (spec_.ceil_mode && slack / stride * stride >= size + padding) --output[axis + 2];
  }
  checked_elements("output", output);
  return output;
}

TeamNeeds Pool::needs_bound(const Dims& input, int workers) const {
  TeamNeeds needs = Plan(*this, input, true, workers).needs();
  needs.include(Plan(*this, input, false, workers).needs());
  return needs;
}

void Pool::forward(const ConstTensorView& input, const TensorView& output,
                   const Context& context) const {
  const Trace trace;
  const Argument from("input", input);
  const Argument to("output", output);
  check_tensor(from);
  check_tensor(to, output_shape(input.shape));
  check_no_overlap({to}, {from});
  const Image image = Image::of(from);
  const Sink sink{Image::of(to)};
  const Plan plan(*this, input.shape, image.channel_stride == 1, worker_count(context));
  run_team(context, plan.needs(), [&](Worker& worker) { plan.run(worker, image, sink); });
  trace.finish("pool forward", "input=", input.shape, " output=", output.shape,
               " taps=", spec_.kernel, " workers=", plan.needs().workers);
}

}  // namespace treadle
