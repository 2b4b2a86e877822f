#pragma once

#include "treadle/options.hpp"

namespace treadle {

/// output = softmax(scale * query * key^T + mask) * value
///
/// `query` is [batch, heads, queries, size], `key` [batch, key heads, keys, size] and `value`
/// [batch, key heads, keys, value size]. Consecutive heads share a key head. The mask is optional,
/// and broadcasts to [batch, heads, queries, keys]. A query that sees no key gives zeros. Keys at
/// the end that a mask of minus infinity hides from all queries are not read, nor are their values.
struct AttentionSpec {
  float scale = 1;
  bool causal = false;  ///< Query i sees keys 0 to i.
  Math math = Math::f32;
  /// Masked positions at the end of a sequence change no bit of the others' results.
  bool ignores_padding = false;
};

/// output = input * cosines + concat(-second half, first half) * sines, along the last of four
/// axes. The cosines and sines broadcast to the input's shape along the others. If both
/// halves have the same angles, they may be half as long.
struct RotarySpec {};

}  // namespace treadle
