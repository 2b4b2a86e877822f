// What the algorithms of a pass over data share. Each has a "weights" class, which follows from the
// spec and packs a filter, and a class of its own name, which is the plan of one call.
#pragma once

#include "ops/conv/filter.hpp"

namespace treadle {

/// The tensors of a pass over data.
struct DataPass {
  Source input;
  Sink output;
  std::byte* weights;
  const float* bias;                      ///< Never absent, and readable up to a whole vector.
  std::byte* fallback_weights = nullptr;  ///< Under Winograd, those of the direct algorithm.
};

/// Where the sums of a box go: into the output if it can hold them, and else into scratch.
inline Image sums_for(const Sink& sink, const Box& box, Index channels, std::byte* scratch) {
  return sink.can_hold_sums() ? sink.output
                              : Image::dense(scratch, box.size, spread_stride(channels));
}

/// The multiply-adds of the definition, in vectors along the outputs: about cycles.
inline double direct_work(const Correlation& c, const Extents& extents) {
  return double(volume(c.scatters ? extents.input : extents.output)) * double(c.taps()) *
         double(c.groups * c.inputs) * double(ceil_div(c.outputs, c.kernels->lanes));
}

/// The cycles that reading that many bytes of weights takes, from L3 or, past a share of it,
/// memory.
inline double reading_cycles(double bytes) {
  constexpr double cached_bytes = 20e6;
  return bytes / (bytes <= cached_bytes ? 8 : 5);
}

}  // namespace treadle
