// One problem of attention, with both passes' definitions in f64.
#pragma once

#include <cstdint>

#include "support/random.hpp"
#include "treadle/attention.hpp"

namespace treadle::test {

struct AttentionShape {
  Index batch = 1;
  Index key_heads = 1;
  Index heads = 1;
  Index queries = 0;
  Index keys = 0;
  Index size = 16;
  Index value_size = 16;

  Dims query() const { return {batch, heads, queries, size}; }
  Dims key() const { return {batch, key_heads, keys, size}; }
  Dims value() const { return {batch, key_heads, keys, value_size}; }
  Dims output() const { return {batch, heads, queries, value_size}; }
  Dims scores() const { return {batch, heads, queries, keys}; }
};

/// What dropout multiplies each weight by. It is the mask's gradient in a problem made for that.
Values dropout_factors(const Dims& scores, float share, std::uint64_t seed);

struct AttentionCase {
  /// Dense, in f32.
  AttentionCase(Random& random, const AttentionShape& shape);
  /// Of any shape, layouts, types and options but dropout.
  explicit AttentionCase(Random& random);

  /// Adds the log-sum-exp, the output's gradient, and all four others, in f32.
  AttentionCase& train(Random& random);
  /// The same in any layouts and types, with only some gradients, and maybe dropout.
  AttentionCase& train_in_any_way(Random& random);

  void forward(const Context& context = {}) const;
  AttentionGradients gradients() const;
  void backward(const Context& context = {}) const;
  /// The values of the gradients that are given, end to end.
  Values gradient_values() const;

  /// On any team, with guarded scratch that starts as NaN. It must not allocate.
  void run(Random& random, Pass pass) const;
  /// Runs the forward pass, and the backward one if it trains, and compares all results.
  void check(Random& random) const;

  AttentionShape n;
  AttentionSpec spec;
  std::uint64_t seed = 0;
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;
  Tensor output;
  Tensor log_sum_exp;
  Tensor output_gradient;
  Tensor query_gradient;
  Tensor key_gradient;
  Tensor value_gradient;
  Tensor mask_gradient;
};

}  // namespace treadle::test
