// The operators that sum along axes. All compute in f32, as PyTorch defines them.
#pragma once

#include "treadle/norm.hpp"
#include "treadle/softmax.hpp"

namespace treadle {

/// Whether it is a layer norm or an RMS norm.
inline bool runs_along_rows(const NormSpec& spec) {
  return spec.kind == NormKind::layer || spec.kind == NormKind::rms;
}

/// Over each axis that has size 1 in the output, which has the rank of the input.
struct ReductionSpec {
  bool averages = true;  ///< False for the sum.
};

}  // namespace treadle
