// The calls of the layers on a file's own integers.
#pragma once

#include <atomic>

#include "graph/step.hpp"
#include "ops/conv/correlator.hpp"
#include "ops/integer/conversion.hpp"

namespace treadle::graph {

/// The operator that packs its weights. Activation and output type belong to the node.
Conv conv_of(const IntegerConvOp& op);

class IntegerLinearCall {
 public:
  IntegerLinearCall(const IntegerLinearOp& op, const Operands& operands);

  const TeamNeeds& needs() const { return plan_.needs; }
  const char* kernel() const { return plan_.kernel->name; }
  PrefetchRange first_weights(const Worker& worker) const;
  void run(Worker& worker) const;

 private:
  LateQuantization of_input_;
  Product product_;
  ProductPlan plan_;
};

class IntegerConvCall {
 public:
  IntegerConvCall(const IntegerConvOp& op, const Operands& operands);

  const TeamNeeds& needs() const { return call_.needs(); }
  std::string kernel() const { return join(call_.algorithm(), " ", call_.kernel()); }
  PrefetchRange first_weights(const Worker& worker) const { return call_.first_weights(worker); }
  void run(Worker& worker) const;

 private:
  CallWeights checked_weights(const IntegerConvOp& op, const Operands& operands);

  Conv conv_;
  LateQuantization of_input_;
  std::optional<Filter> filter_;
  Correlator::Call call_;
  // Copies that last to the end of the run, since a late worker reads them between phases.
  mutable std::atomic<float> scale_ = 1;
  mutable std::atomic<std::int32_t> zero_point_ = 0;
};

}  // namespace treadle::graph
