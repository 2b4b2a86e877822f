// Layer norm and RMS norm, forward.
#pragma once

#include "ops/norm/rows.hpp"
#include "ops/norm/spec.hpp"

namespace treadle {

/// One call, planned. It is one phase of any team that meets its needs.
class NormCall {
 public:
  /// `rounded` also gets the rows of a dense output, for int8 products.
  NormCall(const NormSpec& spec, const ConstTensorView& input, const ConstTensorView& weight,
           const ConstTensorView& bias, const TensorView& output, int workers,
           const TensorView& rounded = {});

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const;

 private:
  const float* as_floats(const Matrix& row, const Matrix& place) const;

  const NormSpec* spec_;
  RowBlocks rows_;
  Matrix weight_;
  Matrix bias_;
  Buffers parameters_;
  Matrix rounded_;
  Index rounder_offset_ = 0;
  TeamNeeds needs_;
};

}  // namespace treadle
