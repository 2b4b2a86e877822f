// Nearest and linear resizing, with a channel in each lane.
#pragma once

#include "kernels/access.hpp"
#include "kernels/application.hpp"

namespace treadle::kernels {

template <class Isa, int Axes>
void interpolate_line(const Interpolation line) {
  using Vec = typename Isa::Vec;
  const auto blend = [](Vec first, Vec second, float weight) TREADLE_LAMBDA {
    return Isa::fma(second, Isa::splat(weight), first * (1 - weight));
  };
  for (Index x = 0; x < line.count; ++x) {
    const Neighbours columns = line.columns[x];
    float* output = line.output + x * line.output_stride;
    for_each_vector<Isa>(line.channels, [&](Index channel, Index count) TREADLE_LAMBDA {
      const auto along = [&](const float* row) TREADLE_LAMBDA {
        const Vec first = load<Isa>(row + columns.first * line.input_stride + channel, count);
        if constexpr (Axes == 0) return first;
        const Vec second = load<Isa>(row + columns.second * line.input_stride + channel, count);
        return blend(first, second, columns.weight);
      };
      Vec value = along(line.upper);
      if constexpr (Axes == 2) value = blend(value, along(line.lower), line.lower_weight);
      store<Isa>(output + channel, value, count);
    });
  }
}

template <class Isa>
void interpolate(const Interpolation& line) {
  if (line.axes == 0) return interpolate_line<Isa, 0>(line);
  (line.axes == 1 ? interpolate_line<Isa, 1> : interpolate_line<Isa, 2>)(line);
}

}  // namespace treadle::kernels
