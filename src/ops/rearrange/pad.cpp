#include "ops/rearrange/pad.hpp"

#include <algorithm>

#include "ops/rearrange/copy.hpp"

namespace treadle {

struct PadCall::Box {
  ConstTensorView source;
  TensorView target;
};

PadCall::PadCall(const PadSpec& spec, const ConstTensorView& input, const TensorView& output,
                 int workers)
    : spec_(spec), input_(input), output_(output) {
  check_tensor({"input", input});
  check_tensor({"output", output});
  const int rank = input.shape.rank();
  if (spec.mode > PadMode::replicate) {
    fail("mode is number ", static_cast<int>(spec.mode), ", expected a PadMode");
  }
  if (output.shape.rank() != rank) {
    fail("output has shape ", output.shape, ", expected the axes of input ", input.shape);
  }
  if (spec.before.rank() != rank) {
    fail("before is ", spec.before, ", expected one for each axis of input ", input.shape);
  }
  for (int axis = 0; axis < rank; ++axis) {
    const Index before = spec.before[axis];
    if (before < -max_elements || before > max_elements) {
      fail("before is ", spec.before, ", expected at most 2^48 either way");
    }
    const Index size = input.shape[axis];
    const Index widest = larger(before, output.shape[axis] - size - before);
    if (widest <= 0 || spec.mode == PadMode::constant) continue;
    if (spec.mode == PadMode::reflect ? widest >= size : size == 0) {
      fail("input has shape ", input.shape, ", expected enough on axis ", axis, " to ",
           spec.mode == PadMode::reflect ? "reflect " : "replicate ", widest, " elements");
    }
  }
  tiling_ = copy_tiling(checked_elements("output", output.shape), workers);
}

void PadCall::run(Worker& worker) const {
  if (std::ranges::count(output_.shape, 0) > 0) return;
  worker.phase(tiling_.tiles, [&](Index tile) {
    Index piece = 0;
    copy_pieces({input_, output_}, 0, tile, piece);
  });
}

void PadCall::copy_pieces(const Box& box, int axis, Index tile, Index& piece) const {
  if (axis == output_.shape.rank()) {
    return copy_piece(box.source, box.target, piece++, tile, tiling_.tiles);
  }
  const Index before = spec_.before[axis];
  const Index size = input_.shape[axis];
  const Index length = output_.shape[axis];
  const Index cuts[] = {0, std::clamp<Index>(before, 0, length),
                        std::clamp<Index>(before + size, 0, length), length};
  for (int stretch = 0; stretch < 3; ++stretch) {
    if (cuts[stretch] == cuts[stretch + 1]) continue;
    Box part = box;
    part.source.shape[axis] = part.target.shape[axis] = cuts[stretch + 1] - cuts[stretch];
    advance(part.target, axis, cuts[stretch]);
    const Index place = cuts[stretch] - before;
    const Index edge = stretch == 0 ? 0 : size - 1;
    if (stretch == 1) {
      // An empty input has no address, and all its boxes turn out constant on some other axis.
      if (part.source.data != nullptr) advance(part.source, axis, place);
    } else if (spec_.mode == PadMode::constant) {
      copy_piece({&spec_.value, Dims{}, Dims{}}, part.target, piece++, tile, tiling_.tiles);
      continue;
    } else if (spec_.mode == PadMode::reflect) {
      advance(part.source, axis, 2 * edge - place);
      part.source.strides[axis] *= -1;
    } else {
      advance(part.source, axis, edge);
      part.source.strides[axis] = 0;
    }
    copy_pieces(part, axis + 1, tile, piece);
  }
}

}  // namespace treadle
