// Softmax and its logarithm. Each call is planned, and one phase of any team that meets its needs.
#pragma once

#include "ops/norm/rows.hpp"
#include "ops/norm/spec.hpp"

namespace treadle {

class SoftmaxCall {
 public:
  SoftmaxCall(const SoftmaxSpec& spec, const ConstTensorView& input, const TensorView& output,
              int workers);

  const TeamNeeds& needs() const { return rows_.needs(); }
  void run(Worker& worker) const;

 private:
  SoftmaxSpec spec_;
  RowBlocks rows_;
};

class SoftmaxGradientCall {
 public:
  SoftmaxGradientCall(const SoftmaxSpec& spec, const ConstTensorView& output_gradient,
                      const ConstTensorView& output, const TensorView& input_gradient, int workers);

  const TeamNeeds& needs() const { return rows_.needs(); }
  void run(Worker& worker) const;

 private:
  SoftmaxSpec spec_;
  RowBlocks rows_;
};

}  // namespace treadle
