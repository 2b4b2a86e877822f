#include "ops/attention/rotary.hpp"

#include "runtime/cpu.hpp"

namespace treadle {

RotaryCall::RotaryCall(const ConstTensorView& input, const ConstTensorView& cosines,
                       const ConstTensorView& sines, const TensorView& output, int workers)
    : shape_(input.shape) {
  check_tensor({"input", input});
  if (shape_.rank() != 4 || shape_[3] % 2 != 0) {
    fail("input has shape ", shape_, ", expected batch, heads, length and an even size");
  }
  check_tensor({"output", output}, shape_);
  const Index half = shape_[3] / 2;
  const auto is_half = [&](const Dims& angles) {
    return angles.rank() > 0 && angles[angles.rank() - 1] == half;
  };
  second_angles_ = is_half(cosines.shape) && is_half(sines.shape) ? 0 : half;
  const Dims all_angles{shape_[0], shape_[1], shape_[2], half + second_angles_};
  for (const Argument& angles : {Argument("cosines", cosines), Argument("sines", sines)}) {
    check_tensor(angles);
    if (!broadcasts_to(angles.shape, all_angles)) {
      fail(angles.name, " has shape ", angles.shape, ", expected one that broadcasts to ",
           all_angles);
    }
  }
  input_ = Heads({"input", input});
  cosines_ = Heads({"cosines", cosines});
  sines_ = Heads({"sines", sines});
  output_ = Heads({"output", output});
  const auto elements = static_cast<double>(checked_elements("output", shape_));
  tiling_ = {2 * Tiling::cycles_per_access * elements, workers};
}

void RotaryCall::run(Worker& worker) const {
  worker.phase(tiling_.tiles, [&](Index tile) {
    const Range positions = even_part(shape_[0] * shape_[2], tiling_.tiles, tile);
    for (Index number = positions.begin; number < positions.end; ++number) {
      const auto heads_of = [&](const Heads& tensor) {
        return tensor.at_position(number / shape_[2], number % shape_[2]);
      };
      active_kernels().rotate_halves({shape_[1], shape_[3] / 2, heads_of(input_),
                                      heads_of(cosines_), heads_of(sines_), heads_of(output_),
                                      second_angles_});
    }
  });
}

}  // namespace treadle
