// Means and sums over any axes.
#pragma once

#include "ops/norm/lines.hpp"
#include "ops/norm/spec.hpp"

namespace treadle {

/// One call, planned. It is one phase of any team that meets its needs, or two if its sums are so
/// few and long that workers share them.
class ReductionCall {
 public:
  ReductionCall(const ReductionSpec& spec, const ConstTensorView& input, const TensorView& output,
                int workers);

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const;

 private:
  void add_up(const Lines::Tile& tile, double* totals, const Worker& worker) const;
  void write(const Lines::Tile& tile, const double* totals) const;

  const ReductionSpec* spec_;
  Lines lines_;
  TeamNeeds needs_;
};

}  // namespace treadle
