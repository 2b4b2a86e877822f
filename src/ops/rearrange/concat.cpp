#include "ops/rearrange/concat.hpp"

#include "ops/rearrange/copy.hpp"

namespace treadle {

ConcatCall::ConcatCall(const ConcatSpec& spec, std::span<const ConstTensorView> inputs,
                       const TensorView& output, int workers)
    : axis_(spec.axis), inputs_(inputs), output_(output) {
  is_float(output.type) ? check_tensor({"output", output}, 1)
                        : check_tensor({"output", output}, output.shape, output.type);
  if (axis_ < 0 || axis_ >= output.shape.rank()) {
    fail("axis is ", axis_, ", expected 0 to ", output.shape.rank() - 1);
  }
  Index length = 0;
  for (Index i = 0; i < std::ssize(inputs); ++i) {
    check_copy({"input", inputs[i]}, {"output", output}, output.shape);
    Dims shape = output.shape;
    shape[axis_] = inputs[i].shape[axis_];
    if (inputs[i].shape != shape) {
      fail("input ", i, " has shape ", inputs[i].shape, ", expected the output's ", output.shape,
           " on all axes but ", axis_);
    }
    length = smaller(length + shape[axis_], 2 * max_elements);
  }
  if (length != output.shape[axis_]) {
    fail("output has shape ", output.shape, ", expected ", length, " on axis ", axis_);
  }
  Index elements = checked_elements("output", output.shape);
  if (elements == 0) {
    inputs_ = {};
  } else if (is_in_place(inputs[0], output)) {
    first_start_ = inputs[0].shape[axis_];
    inputs_ = inputs.subspan(1);
    elements -= checked_elements("input", inputs[0].shape);
  }
  tiling_ = copy_tiling(elements, workers);
}

void ConcatCall::run(Worker& worker) const {
  worker.phase(tiling_.tiles, [&](Index tile) {
    Index start = first_start_;
    Index piece = 0;
    for (const ConstTensorView& input : inputs_) {
      if (input.shape[axis_] == 0) continue;
      TensorView target = output_;
      target.shape = input.shape;
      advance(target, axis_, start);
      copy_piece(input, target, piece++, tile, tiling_.tiles);
      start += input.shape[axis_];
    }
  });
}

}  // namespace treadle
