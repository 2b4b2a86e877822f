// The calls whose results are rounded rows, for int8 products to read.
#pragma once

#include "ops/buffers.hpp"
#include "ops/integer/integer_product.hpp"
#include "treadle/tensor.hpp"

namespace treadle::graph {

class RoundCall {
 public:
  RoundCall(const ConstTensorView& input, const TensorView& output, int workers);

  const TeamNeeds& needs() const { return needs_; }
  void run(Worker& worker) const { round_in_parallel(worker, rounder_, rows_, input_, output_); }

 private:
  Index rows_;
  Matrix input_;
  Matrix output_;
  RowRounder rounder_;
  TeamNeeds needs_;
};

/// A product whose f32 results exist only in scratch. A tile that has whole rows rounds them at
/// once. Otherwise there are few rows, and a second phase does.
class RoundingProductCall {
 public:
  /// The product's output is the rounded rows.
  RoundingProductCall(const Product& product, int workers);

  const TeamNeeds& needs() const { return needs_; }
  const char* kernel() const { return plan_.kernel->name; }
  PrefetchRange first_weights(const Worker& worker) const {
    return treadle::first_weights(product_, plan_, worker.own_stripe(plan_.tiles()).begin);
  }
  void run(Worker& worker) const;

 private:
  Product product_;
  Matrix rounded_;
  RowRounder rounder_;
  ProductPlan plan_;
  Buffers results_;
  TeamNeeds needs_;
};

}  // namespace treadle::graph
