// Attention and its gradients in f64, by way of the whole matrix of weights.
#pragma once

#include "support/tensor.hpp"

namespace treadle::test {

class AttentionReference {
 public:
  struct Gradients {
    Values query;
    Values key;
    Values value;
    Values mask;
  };

  /// The mask and dropout's factors have a value for each score. No factors mean no dropout.
  AttentionReference(const Tensor& query, const Tensor& key, const Tensor& value, double scale,
                     bool causal, const Values& mask, const Values& factors);

  const Values& output() const { return output_; }
  const Values& log_sum_exp() const { return log_sum_exp_; }
  /// If a rounded output is given, the mean gradient of each query's weights is taken from that.
  Gradients gradients(const Values& output_gradient, const Values& rounded_output) const;

 private:
  /// A row is one query of one head. This is the first of its keys, counted through all heads.
  Index first_key(Index row) const { return row / queries_ / heads_per_key_ * keys_; }

  Index rows_;
  Index heads_per_key_;
  Index queries_;
  Index keys_;
  Index size_;
  Index value_size_;
  double scale_;
  Values query_;
  Values key_;
  Values value_;
  Values factors_;
  Values weights_;
  Values output_;
  Values log_sum_exp_;
};

}  // namespace treadle::test
