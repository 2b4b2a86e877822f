// Softmax and its logarithm, forward.
#pragma once

#include "ops/norm/rows.hpp"
#include "ops/norm/spec.hpp"

namespace treadle {

/// One call, planned. It is one phase of any team that meets its needs.
class SoftmaxCall {
 public:
  SoftmaxCall(const SoftmaxSpec& spec, const ConstTensorView& input, const TensorView& output,
              int workers);

  const TeamNeeds& needs() const { return rows_.needs(); }
  void run(Worker& worker) const;

 private:
  const SoftmaxSpec* spec_;
  RowBlocks rows_;
};

}  // namespace treadle
