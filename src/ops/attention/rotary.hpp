#pragma once

#include "ops/attention/heads.hpp"
#include "ops/attention/spec.hpp"
#include "ops/tiling.hpp"

namespace treadle {

/// Rotary embedding, as one phase.
class RotaryCall {
 public:
  RotaryCall(const ConstTensorView& input, const ConstTensorView& cosines,
             const ConstTensorView& sines, const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;

 private:
  Dims shape_;
  Heads input_;
  Heads cosines_;
  Heads sines_;
  Heads output_;
  Index second_angles_ = 0;
  Tiling tiling_;
};

}  // namespace treadle
