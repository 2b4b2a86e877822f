#pragma once

#include "ops/conv/boxes.hpp"
#include "runtime/team.hpp"

namespace treadle {

/// The gradients that need no weights: the bias's, which is each channel's sum over all pixels, and
/// the residual's.
class BiasGradient {
 public:
  BiasGradient(const KernelTable& kernels, const Coordinates& size, Index channels, int workers);

  const TeamNeeds& needs() const { return needs_; }

  /// Either target may be absent.
  void run(Worker& worker, const Source& gradient, const Matrix& bias_gradient, bool accumulate,
           const Image& residual_gradient) const;

 private:
  const KernelTable& kernels_;
  Boxes boxes_;
  ChannelBlocks blocks_;
  Index slice_floats_;
  Index slices_;
  TeamNeeds needs_;
};

}  // namespace treadle
