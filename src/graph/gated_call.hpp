#pragma once

#include "graph/step.hpp"
#include "ops/product/product.hpp"

namespace treadle::graph {

/// A tile takes the same block of both products, and multiplies them while they are in the cache.
class GatedCall {
 public:
  GatedCall(const GatedLinears& op, const Operands& operands);

  const TeamNeeds& needs() const { return needs_; }
  const char* kernel() const { return gate_plan_.kernel->name; }
  PrefetchRange first_weights(const Worker& worker) const;
  void run(Worker& worker) const;

 private:
  Product gate_;
  Product up_;  ///< Its output is in the shared scratch.
  ProductPlan gate_plan_;
  ProductPlan up_plan_;
  TeamNeeds needs_;
};

}  // namespace treadle::graph
