#include "onnx/operators/attention.hpp"

#include <cmath>
#include <limits>

#include "onnx/operators/products.hpp"

namespace treadle::onnx {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// One for each head of the query.
Expr repeated_heads(const Expr& x, const Int& heads) {
  if (x.size(1) == heads) return x;
  if (x.size(1) == 0 || heads % x.size(1) != 0)
    fail("there are ", x.size(1).hint(), " key heads, expected a divisor of ", heads.hint());
  const Ints shared{x.size(0), x.size(1), heads / x.size(1), x.size(2), x.size(3)};
  return reshape(expand(unsqueeze(x, 2), shared), {x.size(0), heads, x.size(2), x.size(3)});
}

/// Whether it needs the whole matrix of scores, which the attention kernel never makes.
bool needs_scores(const Call& c) {
  const DataType type = c[0].type();
  const DataType precision = c.type("softmax_precision", type);
  return !is_float(type) || c.wants(3) || c.real("softcap", 0) > 0 ||
         (precision != type && precision != DataType::f32);
}

/// As something to add. Keys beyond its end are hidden.
Expr given_mask(const Expr& given, const Int& keys) {
  Expr mask = given.rank() == 0 ? expand(given, {keys}) : given;
  if (mask.type() == DataType::boolean) {
    const Expr zero = number(mask.builder(), 0, DataType::f32);
    mask = where(mask, zero, number_like(zero, minus_infinity));
  } else if (is_integer(mask.type())) {
    mask = cast(mask, DataType::f32);
  }
  if (mask.size(-1) >= keys) return mask;
  Ints after(mask.rank());
  after.back() = keys - mask.size(-1);
  return pad(mask, Ints(mask.rank()), after, number_like(mask, minus_infinity));
}

Expr attention(Call& c) {
  const auto heads_of = [&](std::size_t index, std::string_view count) {
    if (c[index].rank() != c[0].rank()) fail("query, key and value have unequal numbers of axes");
    return c[index].rank() == 4 ? c[index] : split_heads(c[index], c.integer(count));
  };
  const Expr past = c.optional(4);
  const Expr lengths = c.optional(6);
  if (!past != !c.optional(5)) refuse("past_key and past_value are expected together");
  if (past && lengths) refuse("nonpad_kv_seqlen with past_key is not supported");
  const auto with_past = [&](std::size_t index) {
    const Expr fresh = heads_of(index, "kv_num_heads");
    const Expr all = past ? concat({c[index + 3], fresh}, 2) : fresh;
    c.set(index, all);
    return all;
  };
  const Expr query = heads_of(0, "q_num_heads");
  const Expr key = with_past(1);
  const Expr value = with_past(2);

  ScoreMask mask(query, key);
  if (c.optional(3)) mask.add(given_mask(c[3], key.size(2)));
  Expr offset = number(c.builder(), past ? past.size(2) : 0, DataType::f32);
  if (lengths) {
    const Expr ends = per_channel(cast(lengths, DataType::f32), 5);
    mask.hide_if_less(ends - 1, mask.key_numbers(), minus_infinity);
    offset = ends - number(c.builder(), query.size(2), DataType::f32);
  }
  const Index before = c.integer("left_window_size", -1);
  const Index after = c.integer("right_window_size", -1);
  if (before < -1 || after < -1) refuse("a window's size is negative, expected -1 or more");
  const bool is_causal = c.integer("is_causal", 0) != 0;
  const bool is_causal_in_kernel = is_causal && !past && !lengths && !needs_scores(c);
  mask.keep_window(offset, before, is_causal_in_kernel ? -1 : is_causal ? 0 : after);

  const float scale = c.has("scale") ? c.real("scale") : default_scale(query);
  const Expr result = needs_scores(c)
                          ? attend_unfused(c, query, key, value, mask.sum(), scale)
                          : attend(c, query, key, value, mask.sum(), scale, is_causal_in_kernel);
  return c[0].rank() == 4 ? result : join_heads(result);
}

Expr rotary_embedding(Call& c) {
  const Expr x = c[0].rank() == 4 ? c[0] : split_heads(c[0], c.integer("num_heads"));
  const Index given = c.integer("rotary_embedding_dim", 0);
  const Int rotary_dim = given == 0 ? x.size(3) : given;
  if (rotary_dim < 0 || rotary_dim > x.size(3) || rotary_dim % 2 != 0) {
    fail("it rotates ", rotary_dim.hint(), " features, expected an even number up to ",
         x.size(3).hint());
  }
  const Int pairs = rotary_dim / 2;
  const auto angles_of = [&](const Expr& cache) {
    const Expr rows = c.optional(3) ? take(cache, c[3], 0) : cache;
    if (rows.rank() != 3 || rows.size(2) != pairs) {
      fail("a cache has shape ", hints_of(cache.shape()), ", expected ", pairs.hint(),
           " values for each position");
    }
    return unsqueeze(rows, 1);
  };
  const Expr result =
      rotated(x, angles_of(c[1]), angles_of(c[2]), c.integer("interleaved", 0) != 0);
  return c[0].rank() == 4 ? result : join_heads(result);
}

constexpr Operator attention_table[] = {
    {"Attention", attention,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode=0|1|2|3 "
     "right_window_size scale softcap softmax_precision=1|10|11|16"},
    {"RotaryEmbedding", rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
};

}  // namespace

Expr split_heads(const Expr& x, Index heads) {
  if (heads < 1) refuse("there are ", heads, " heads, expected 1 or more");
  if (x.rank() != 3 || x.size(2) % heads != 0) {
    fail("an input has shape ", hints_of(x.shape()), ", expected a batch, positions and ", heads,
         " equal heads");
  }
  return move_axis(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 2, 1);
}

Expr join_heads(const Expr& x) {
  return reshape(move_axis(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

ScoreMask::ScoreMask(const Expr& query, const Expr& key)
    : builder_(query.builder()), queries_(query.size(2)), keys_(key.size(2)) {}

Expr ScoreMask::key_numbers() const { return iota(builder_, keys_, DataType::f32); }

void ScoreMask::add(const Expr& addend) {
  if (addend) sum_ = sum_ ? sum_ + cast(addend, sum_.type()) : addend;
}

void ScoreMask::hide_if_less(const Expr& x, const Expr& bound, double penalty) {
  add(where_less(x, bound, number_like(x, penalty), number_like(x, 0)));
}

void ScoreMask::keep_window(const Expr& offset, Index before, Index after) {
  if (before < 0 && after < 0) return;
  const Expr places = unsqueeze(iota(builder_, queries_, DataType::f32), 1) + offset;
  if (before >= 0) hide_if_less(key_numbers(), places - double(before), minus_infinity);
  if (after >= 0) hide_if_less(places + double(after), key_numbers(), minus_infinity);
}

Expr attend(const Call& c, const Expr& query, const Expr& key, const Expr& value, const Expr& mask,
            float scale, bool is_causal) {
  const bool is_quantized = c.options().quantize != Quantize::none;
  const AttentionSpec spec{scale > 0 ? scale : 1, is_causal, c.math_beside_integers(query.type()),
                           is_quantized};
  return c.builder().add(spec, {scale > 0 ? query : query * scale, key, value,
                                mask && !is_float(mask.type()) ? cast(mask, DataType::f32) : mask});
}

Expr attend_unfused(Call& c, const Expr& query, const Expr& key, const Expr& value,
                    const Expr& mask, float scale) {
  const DataType type = query.type();
  // Each factor takes half of the scale, as the specification has it, so that f16 stays in range.
  const double root = std::sqrt(std::abs(double{scale}));
  const Expr keys = repeated_heads(key, query.size(1)) * root;
  const Expr scores = matmul(c, query * std::copysign(root, scale), transpose(keys));
  const double cap = c.real("softcap", 0);
  const Expr capped = cap > 0 ? apply(ScalarFunction::tanh, {scores / cap}) * cap : scores;
  const Expr masked = mask ? capped + cast(mask, type) : capped;
  Expr weights = softmax(cast(masked, c.type("softmax_precision", type)), -1);
  if (mask) {
    const Expr highest = reduce(mask, ScalarFunction::maximum, {-1});
    weights =
        where(equal(highest, number_like(mask, minus_infinity)), number_like(weights, 0), weights);
  }
  weights = cast(weights, type);
  c.set(3, Exprs{scores, capped, masked, weights}.at(c.integer("qk_matmul_output_mode", 0)));
  return matmul(c, weights, repeated_heads(cast(value, type), query.size(1)));
}

Expr rotated(const Expr& x, const Expr& cosines, const Expr& sines, bool interleaves) {
  const Int pairs = cosines.size(-1);
  const Int rotary_dim = pairs * 2;
  if (rotary_dim > x.size(3) || sines.size(-1) != pairs) {
    fail("there are ", pairs.hint(), " cosines and ", sines.size(-1).hint(),
         " sines, expected as many of each and at most half of ", x.size(3).hint());
  }
  Exprs parts;
  if (!interleaves && is_float(x.type())) {
    parts = {x.builder().add(RotarySpec{}, {slice(x, 3, 0, rotary_dim), cosines, sines})};
  } else {
    const Expr first = slice(x, 3, 0, pairs, interleaves ? 2 : 1);
    const Expr second = slice(x, 3, interleaves ? 1 : pairs, pairs, interleaves ? 2 : 1);
    const Expr both = concat({unsqueeze(first * cosines - second * sines, interleaves ? 4 : 3),
                              unsqueeze(first * sines + second * cosines, interleaves ? 4 : 3)},
                             interleaves ? 4 : 3);
    parts = {reshape(both, {x.size(0), x.size(1), x.size(2), rotary_dim})};
  }
  if (rotary_dim != x.size(3)) parts.push_back(slice(x, 3, rotary_dim, x.size(3) - rotary_dim));
  return concat(parts, 3);
}

float default_scale(const Expr& query) {
  return static_cast<float>(1 / std::sqrt(double(larger(query.size(3).fixed(), 1))));
}

Operators attention_operators() { return attention_table; }

}  // namespace treadle::onnx
