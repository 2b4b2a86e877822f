// Checks and shapes.
#include "ops/pool/pool.hpp"

#include "ops/conv/axis_lists.hpp"

namespace treadle {

PoolSpec completed(const PoolSpec& spec) {
  check_kernel(spec.kernel);
  PoolSpec complete = spec;
  const Dims ones = filled(spec.kernel, 1);
  complete.stride = completed_list("stride", spec.stride, spec.kernel, 1);
  complete.dilation = completed_list("dilation", spec.dilation, ones, 1);
  complete.padding = completed_list("padding", spec.padding, filled(spec.kernel, 0), 0);
  if (spec.kind != PoolKind::max && complete.dilation != ones) {
    fail("dilation is ", spec.dilation, ", expected none for an average");
  }
  for (int axis = 0; axis < spec.kernel.rank(); ++axis) {
    if (complete.padding[axis] > spec.kernel[axis] / 2) {
      fail("padding is ", spec.padding, ", expected at most half of kernel ", spec.kernel);
    }
  }
  return complete;
}

Dims pooled_shape(const PoolSpec& spec, const Dims& input) {
  checked_elements("input", input);
  const int axes = input.rank() - 2;
  if (axes != spec.kernel.rank()) {
    fail("input has shape ", input, ", expected a batch, channels and ", spec.kernel.rank(),
         " spatial axes");
  }
  Dims output = input;
  for (int axis = 0; axis < axes; ++axis) {
    const Index size = input[axis + 2];
    if (size == 0) fail("input has shape ", input, ", expected some pixels");
    const Index stride = spec.stride[axis];
    const Index padding = spec.padding[axis];
    const Index reach = (spec.kernel[axis] - 1) * spec.dilation[axis] + 1;
    const Index slack = size + 2 * padding - reach + (spec.ceil_mode ? stride - 1 : 0);
    if (slack < 0) {
      fail("input has shape ", input, ", expected enough for one output of kernel ", spec.kernel,
           " with dilation ", spec.dilation, " and padding ", spec.padding);
    }
    output[axis + 2] = slack / stride + 1;
    // Rounding up must not start a window past the input.
    if (spec.ceil_mode && slack / stride * stride >= size + padding) --output[axis + 2];
  }
  checked_elements("output", output);
  return output;
}

}  // namespace treadle
