#pragma once

#include <span>

#include "ops/elementwise/loops.hpp"
#include "ops/rearrange/spec.hpp"

namespace treadle {

/// Any number of inputs laid end to end along an axis, as one phase. The span must outlive it.
/// The output may begin with the first input, as a cache that grows does. That is then not copied.
class ConcatCall {
 public:
  ConcatCall(const ConcatSpec& spec, std::span<const ConstTensorView> inputs,
             const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;

 private:
  int axis_;
  std::span<const ConstTensorView> inputs_;
  Index first_start_ = 0;
  TensorView output_;
  Tiling tiling_;
};

}  // namespace treadle
