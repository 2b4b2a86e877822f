#pragma once

#include "kernels/access.hpp"
#include "kernels/norm_steps.hpp"

namespace treadle::kernels {

template <class Isa>
void rotate_halves(const HalfRotation& given) {
  const HalfRotation work = given;
  for (Index row = 0; row < work.rows; ++row) {
    const Row<Isa> input(work.input, row);
    const Row<Isa> cosines(work.cosines, row);
    const Row<Isa> sines(work.sines, row);
    const Row<Isa> output(work.output, row);
    for (Index first = 0; first < work.half; first += Isa::lanes) {
      const Index second = first + work.half;
      const Index count = work.half - first;
      const auto x = input.load(first, count);
      const auto y = input.load(second, count);
      output.store(first, x * cosines.load(first, count) - y * sines.load(first, count), count);
      const Index angle = first + work.second_angles;
      output.store(second, y * cosines.load(angle, count) + x * sines.load(angle, count), count);
    }
  }
}

}  // namespace treadle::kernels
