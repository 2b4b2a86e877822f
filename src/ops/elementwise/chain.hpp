#pragma once

#include <span>

#include "ops/elementwise/loops.hpp"
#include "ops/elementwise/seeded_mask.hpp"
#include "ops/elementwise/spec.hpp"

namespace treadle {

/// One run of a chain, as one phase. The spec must outlive it. The output may be one of the inputs.
class ChainCall {
 public:
  ChainCall(const ChainSpec& spec, std::span<const ConstTensorView> inputs,
            const TensorView& output, int workers)
      : ChainCall(spec.instructions, nullptr, inputs, output, workers) {}
  /// With a mask, one of the inputs is its view.
  ChainCall(std::span<const Instruction> instructions, const SeededMask* mask,
            std::span<const ConstTensorView> inputs, const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;

 private:
  std::span<const Instruction> instructions_;
  const SeededMask* mask_;
  int inputs_;
  Loops loops_;
  Tiling tiling_;
};

}  // namespace treadle
