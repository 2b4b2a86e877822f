#pragma once

#include "ops/product/product.hpp"

namespace treadle {

/// The checks and the plan of one batch of products. The views must outlive it.
class MatmulCall {
 public:
  MatmulCall(Math math, const ConstTensorView& left, const ConstTensorView& right,
             const TensorView& output, int workers);

  const TeamNeeds& needs() const { return plan_.needs; }
  const char* kernel() const { return plan_.kernel->name; }
  void run(Worker& worker) const;

 private:
  Product product_at(Index entry) const;

  Math math_;
  const ConstTensorView& left_;
  const ConstTensorView& right_;
  const TensorView& output_;
  Index batch_;
  Product first_;
  ProductPlan plan_;
};

}  // namespace treadle
