// output = dropout(softmax(scale * query * key^T + mask)) * value
//
//   query   [batch, heads, queries, size]
//   key     [batch, key heads, keys, size]
//   value   [batch, key heads, keys, value size]
//   output  [batch, heads, queries, value size]
//
// Consecutive heads share a key head. Each tensor has any strides and float type, and no result may
// overlap another tensor. A query that sees no key gives zeros. Neither pass stores the matrix of
// scores, so memory grows in proportion to the length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

struct AttentionSpec {
  std::optional<float> scale = {};  ///< By default, 1 / sqrt(size).
  bool causal = false;              ///< Query i sees keys 0 to i.
  /// Attention rounds factors only for a CPU's instructions, so `bf16` acts as `fast`, and `f16` as
  /// `f32`.
  Math math = Math::f32;
  /// In `forward`, masked positions at the end of a sequence change no bit of the others' results.
  bool ignores_padding = false;
  float dropout = 0;  ///< The share of the softmax's weights to zero. The others grow to match.
};

/// The optional arguments of `forward`.
struct AttentionExtras {
  /// Broadcasts to [batch, heads, queries, keys]. Minus infinity hides a key. Keys at the end that
  /// are hidden from all queries are not read, nor are their values.
  ConstTensorView mask = {};
  std::uint64_t seed = 0;  ///< It and a weight's place alone decide whether that is dropped.
  /// f32 [batch, heads, queries], for `backward`: the logarithm of each softmax's denominator, or
  /// zero for a query that sees no key.
  TensorView log_sum_exp = {};
};

/// The arguments of `backward`. It writes the gradients that are given.
struct AttentionGradients {
  ConstTensorView output_gradient = {};
  /// As `forward` had them, or left them.
  ConstTensorView query = {};
  ConstTensorView key = {};
  ConstTensorView value = {};
  ConstTensorView mask = {};
  ConstTensorView output = {};
  ConstTensorView log_sum_exp = {};
  std::uint64_t seed = 0;

  TensorView query_gradient = {};
  TensorView key_gradient = {};
  TensorView value_gradient = {};
  /// [batch, heads, queries, keys], whatever the mask's shape: for a learned bias, as in T5.
  TensorView mask_gradient = {};
};

/// Immutable and cheap to copy: one Attention serves every shape and many threads at once.
class TREADLE_API Attention {
 public:
  explicit Attention(const AttentionSpec& spec = {});

  const AttentionSpec& spec() const;

  /// Enough for tensors of up to these shapes and up to `workers` workers.
  std::size_t scratch_bytes(const Dims& query, const Dims& key, const Dims& value, int workers,
                            Pass pass = Pass::forward) const;

  void forward(const ConstTensorView& query, const ConstTensorView& key,
               const ConstTensorView& value, const TensorView& output, const Context& context = {},
               const AttentionExtras& extras = {}) const;

  void backward(const AttentionGradients& tensors, const Context& context = {}) const;

 private:
  struct Operator;
  std::shared_ptr<const Operator> operator_;
};

}  // namespace treadle
