#include "support/attention_reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace treadle::test {
namespace {

double dot_of_rows(const Values& left, Index i, const Values& right, Index j, Index size) {
  double sum = 0;
  for (Index c = 0; c < size; ++c) sum += left[i * size + c] * right[j * size + c];
  return sum;
}

void add_row(Values& sums, Index i, double factor, const Values& terms, Index j, Index size) {
  for (Index c = 0; c < size; ++c) sums[i * size + c] += factor * terms[j * size + c];
}

}  // namespace

AttentionReference::AttentionReference(const Tensor& query, const Tensor& key, const Tensor& value,
                                       double scale, bool causal, const Values& mask,
                                       const Values& factors)
    : rows_(query.shape()[0] * query.shape()[1] * query.shape()[2]),
      heads_per_key_(query.shape()[1] / key.shape()[1]),
      queries_(query.shape()[2]),
      keys_(key.shape()[2]),
      size_(key.shape()[3]),
      value_size_(value.shape()[3]),
      scale_(scale),
      query_(query.values()),
      key_(key.values()),
      value_(value.values()),
      factors_(factors.empty() ? Values(mask.size(), 1) : factors),
      weights_(mask.size()),
      output_(rows_ * value_size_),
      log_sum_exp_(rows_) {
  for (Index row = 0; row < rows_; ++row) {
    double* weights = weights_.data() + row * keys_;
    const Index visible = causal ? std::min(row % queries_ + 1, keys_) : keys_;
    double maximum = std::numeric_limits<double>::lowest();
    for (Index k = 0; k < visible; ++k) {
      weights[k] =
          scale * dot_of_rows(query_, row, key_, first_key(row) + k, size_) + mask[row * keys_ + k];
      maximum = std::max(maximum, weights[k]);
    }
    double total = 0;
    for (Index k = 0; k < visible; ++k) total += weights[k] = std::exp(weights[k] - maximum);
    if (total == 0) continue;
    log_sum_exp_[row] = maximum + std::log(total);
    for (Index k = 0; k < visible; ++k) {
      weights[k] /= total;
      add_row(output_, row, weights[k] * factors_[row * keys_ + k], value_, first_key(row) + k,
              value_size_);
    }
  }
}

AttentionReference::Gradients AttentionReference::gradients(const Values& output_gradient,
                                                            const Values& rounded_output) const {
  Gradients result{Values(query_.size()), Values(key_.size()), Values(value_.size()),
                   Values(weights_.size())};
  for (Index row = 0; row < rows_; ++row) {
    const double* weights = weights_.data() + row * keys_;
    const double* factors = factors_.data() + row * keys_;
    double* scores = result.mask.data() + row * keys_;
    const Index first = first_key(row);
    double mean = 0;
    for (Index k = 0; k < keys_; ++k) {
      scores[k] = factors[k] * dot_of_rows(output_gradient, row, value_, first + k, value_size_);
      mean += weights[k] * scores[k];
    }
    if (!rounded_output.empty()) {
      mean = dot_of_rows(output_gradient, row, rounded_output, row, value_size_);
    }
    for (Index k = 0; k < keys_; ++k) {
      scores[k] = weights[k] * (scores[k] - mean);
      add_row(result.query, row, scale_ * scores[k], key_, first + k, size_);
      add_row(result.key, first + k, scale_ * scores[k], query_, row, size_);
      add_row(result.value, first + k, weights[k] * factors[k], output_gradient, row, value_size_);
    }
  }
  return result;
}

}  // namespace treadle::test
