#pragma once

#include <span>

#include "ops/elementwise/loops.hpp"
#include "ops/scalar/elements.hpp"
#include "ops/scalar/spec.hpp"

namespace treadle {

/// One function of tensors of any types, as one phase.
class ScalarCall {
 public:
  ScalarCall(const ScalarSpec& spec, std::span<const ConstTensorView> inputs,
             const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  static const char* kernel() { return "scalar"; }
  void run(Worker& worker) const;
  void check() const { fault_.check(); }

 private:
  ScalarFunction function_;
  DataType wide_type_;
  Loops loops_;
  Tiling tiling_;
  IndexFault fault_;
};

/// The matrices are the function's arguments, and then its result. It computes in the wide type of
/// `type`.
void apply_scalar(ScalarFunction function, DataType type, Index rows, Index columns,
                  const Matrix* matrices, const IndexFault& fault);

}  // namespace treadle
