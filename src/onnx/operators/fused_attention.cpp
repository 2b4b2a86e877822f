// ONNX Runtime's attention operators.
#include "onnx/operators/attention.hpp"
#include "onnx/operators/integer_layers.hpp"
#include "onnx/operators/products.hpp"

namespace treadle::onnx {
namespace {

/// The keys and values include the past.
struct Heads {
  Expr query;
  Expr key;
  Expr value;
  Int past = 0;
};

/// It is ones and zeros for each key, or where each sequence ends and then perhaps where it starts.
void hide_padding(const Call& c, const Expr& given, const Int& batch, ScoreMask& mask) {
  const double penalty = c.real("mask_filter_value", -10000);
  const Expr values = cast(given, DataType::f32);
  if (given.rank() == 2 || given.rank() == 3) {
    const Expr flags = unsqueeze(given.rank() == 2 ? unsqueeze(values, 1) : values, 1);
    return mask.hide_if_less(flags, number_like(flags, 1), penalty);
  }
  const bool has_starts = given.rank() == 1 && given.size(0) != batch;
  if (given.rank() != 1 || (has_starts && given.size(0) != batch * 2)) {
    // A shape that was only guessed must not get the model refused.
    if (given.rank() == 1 && !given.size(0).known())
      fail("the mask has ", given.size(0).hint(), " values, expected one or two for each sequence");
    refuse("a mask of shape ", hints_of(given.shape()), " is not supported");
  }
  const Expr keys = mask.key_numbers();
  Expr margin = per_channel(slice(values, 0, 0, batch), 5) - keys;
  if (has_starts)
    margin = minimum(margin, keys + 1 - per_channel(slice(values, 0, batch, batch), 5));
  mask.hide_if_less(margin, number_like(margin, 1), penalty);
}

Expr attended(const Call& c, const Heads& heads, const Expr& padding, const Expr& score_bias) {
  const auto& [query, key, value, past] = heads;
  ScoreMask mask(query, key);
  if (padding) hide_padding(c, padding, query.size(0), mask);
  mask.add(score_bias);
  // A lone query sees all keys.
  const bool is_causal = c.integer("unidirectional", 0) != 0 &&
                         (key.size(2).is_same(past + query.size(2)) || query.size(2) > 1);
  const bool has_past = past.known() != 0;
  if (is_causal && has_past) mask.keep_window(number(c.builder(), past, DataType::f32), -1, 0);
  const float scale = c.real("scale", 0);
  return join_heads(attend(c, query, key, value, mask.sum(),
                           scale != 0 ? scale : default_scale(query), is_causal && !has_past));
}

/// From queries, keys and values side by side. The past and the present stack keys on values.
Expr self_attention(Call& c, const Expr& projected, const Expr& padding, const Expr& past,
                    const Expr& score_bias) {
  const Index width = projected.size(-1).fixed();
  std::vector<Index> sizes = c.integers("qkv_hidden_sizes");
  if (sizes.empty()) sizes.assign(3, width / 3);
  if (sizes.size() != 3 || sizes[0] != sizes[1] || sizes[0] < 0 || sizes[0] > width / 2 ||
      sizes[2] != width - 2 * sizes[0]) {
    refuse("the weights' ", width, " columns do not divide into queries, keys and values");
  }
  const auto part = [&](Index number) {
    return split_heads(slice(projected, -1, number * sizes[0], sizes[number]),
                       c.integer("num_heads"));
  };
  Heads heads{part(0), part(1), part(2)};
  if (past) {
    if (past.rank() != 5 || past.size(0) != 2)
      fail("past has shape ", hints_of(past.shape()), ", expected the heads of keys and of values");
    heads.past = past.size(3);
    heads.key = concat({pick(past, 0, 0), heads.key}, 2);
    heads.value = concat({pick(past, 0, 1), heads.value}, 2);
  }
  if (c.wants(1)) c.set(1, concat({unsqueeze(heads.key, 0), unsqueeze(heads.value, 0)}, 0));
  return attended(c, heads, padding, score_bias);
}

Expr projected_attention(Call& c) {
  if (c.optional(6)) refuse("past_sequence_length is not supported");
  return self_attention(c, matmul(c, c[0], c[1], c.optional(2)), c.optional(3), c.optional(4),
                        c.optional(5));
}

Expr quantized_attention(Call& c) {
  const Expr projected =
      integer_matmul({c[0], c[3], c.optional(6)}, {c[1], c[4], c.optional(7)}, c[2]);
  return self_attention(c, cast(projected, c[2].type()), c.optional(5), c.optional(8), {});
}

Expr multi_head_attention(Call& c) {
  if (c.optional(8) || c.optional(9))
    refuse("past_sequence_length and cache_indirection are not supported");
  if (c[0].rank() != 3 || !c.optional(1) || !c.optional(2))
    refuse("packed queries, keys and values are not supported");
  if (!c.optional(6) != !c.optional(7)) refuse("past_key and past_value are expected together");
  const auto part = [&](std::size_t index) {
    // Keys and values that come as heads have had their bias.
    if (c[index].rank() == 4) return c[index];
    const Int start = c[0].size(2) * static_cast<Index>(index);
    const Expr bias = c.optional(3) ? slice(c[3], 0, start, c[index].size(-1)) : Expr();
    return split_heads(with_bias(c, index, bias), c.integer("num_heads"));
  };
  Heads heads{part(0), part(1), part(2)};
  if (c.optional(6)) {
    heads.past = c[6].size(2);
    heads.key = concat({c[6], heads.key}, 2);
    heads.value = concat({c[7], heads.value}, 2);
  }
  c.set(1, heads.key);
  c.set(2, heads.value);
  return attended(c, heads, c.optional(4), c.optional(5));
}

constexpr Operator fused_attention_table[] = {
    {"com.microsoft.Attention", projected_attention,
     "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 qkv_hidden_sizes "
     "rotary_embedding_dim=0 scale unidirectional"},
    {"com.microsoft.QAttention", quantized_attention,
     "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional"},
    {"com.microsoft.MultiHeadAttention", multi_head_attention,
     "mask_filter_value num_heads scale unidirectional"},
};

}  // namespace

Operators fused_attention_operators() { return fused_attention_table; }

}  // namespace treadle::onnx
