// What the attention operators share. Heads are [batch, heads, positions, size].
#pragma once

#include "onnx/operators.hpp"

namespace treadle::onnx {

/// From [batch, positions, heads * size].
Expr split_heads(const Expr& x, Index heads);
Expr join_heads(const Expr& x);

/// What is added to the scores. It broadcasts to [batch, heads, queries, keys].
class ScoreMask {
 public:
  ScoreMask(const Expr& query, const Expr& key);

  /// Absent if nothing is added.
  const Expr& sum() const { return sum_; }
  /// The number of each key, in f32.
  Expr key_numbers() const;

  /// It may be absent.
  void add(const Expr& addend);
  /// Adds `penalty` where `x` is less than `bound`. Both are f32.
  void hide_if_less(const Expr& x, const Expr& bound, double penalty);
  /// Query i is at key i + `offset`. It sees so many keys on each side, or for -1 all of them.
  void keep_window(const Expr& offset, Index before, Index after);

 private:
  Builder& builder_;
  Int queries_;
  Int keys_;
  Expr sum_;
};

/// A query that sees no key gives zeros. With `is_causal`, query i sees keys 0 to i.
Expr attend(const Call& c, const Expr& query, const Expr& key, const Expr& value, const Expr& mask,
            float scale, bool is_causal);

/// For the options that need the whole matrix of scores. It sets the node's fourth output.
Expr attend_unfused(Call& c, const Expr& query, const Expr& key, const Expr& value,
                    const Expr& mask, float scale);

/// Rotary embedding of the first features of each head, with an angle for each pair of those.
Expr rotated(const Expr& x, const Expr& cosines, const Expr& sines, bool interleaves);

/// 1 / sqrt(the size of a head).
float default_scale(const Expr& query);

}  // namespace treadle::onnx
