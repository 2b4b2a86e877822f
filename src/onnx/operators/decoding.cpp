// ONNX Runtime's operators for decoders.
#include <algorithm>
#include <array>

#include "onnx/operators/attention.hpp"

namespace treadle::onnx {
namespace {

/// The rows of a table of angles for [batch, positions], or for `count` positions from a first one.
Expr angles_at(const Expr& table, const Expr& positions, const Int& count, bool is_start) {
  if (table.rank() != 2)
    fail("a cache has shape ", hints_of(table.shape()), ", expected a row for each position");
  if (!is_start) return unsqueeze(take(table, positions, 0), 1);
  const Expr first = cast(pick(flatten(positions), 0, 0), DataType::s64);
  return take(table, iota(table.builder(), count) + first, 0);
}

Expr contrib_rotary_embedding(Call& c) {
  if (c.real("scale", 1) != 1) refuse("scale = ", c.real("scale"), " is not supported");
  const Index rotary_dim = c.integer("rotary_embedding_dim", 0);
  Index heads = c.integer("num_heads", 0);
  if (heads == 0) heads = c[0].size(-1).fixed() / larger(1, 2 * c[2].size(-1).fixed());
  const Expr x = c[0].rank() == 4 ? c[0] : split_heads(c[0], heads);
  const auto angles_of = [&](const Expr& table) {
    const Expr all = angles_at(table, c[1], x.size(2), c[1].rank() < 2);
    return rotary_dim == 0 ? all : slice(all, -1, 0, rotary_dim / 2);
  };
  const Expr result =
      rotated(x, angles_of(c[2]), angles_of(c[3]), c.integer("interleaved", 0) != 0);
  return c[0].rank() == 4 ? result : join_heads(result);
}

/// Each sequence's past is packed at the start of its cache, and the new keys follow it.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(Call& c) : c_(c) {
    for (std::size_t index = first_refused_input; index < last_input; ++index) {
      if (c.optional(index)) refuse("input ", index, " is not supported");
    }
    if (!c.optional(1) != !c.optional(2)) refuse("key and value are expected together");
    if (!c.optional(3) != !c.optional(4)) refuse("past_key and past_value are expected together");
    const Index heads = c.integer("num_heads");
    const Index key_heads = c.integer("kv_num_heads");
    if (key_heads < 1 || heads < key_heads || heads > max_elements)
      refuse("there are ", heads, " heads and ", key_heads,
             " key heads, expected 1 or more of each");
    if (c.optional(1)) {
      heads_ = {split_heads(c[0], heads), split_heads(c[1], key_heads),
                split_heads(c[2], key_heads)};
    } else {
      const Expr all = split_heads(c[0], heads + 2 * key_heads);
      heads_ = {slice(all, 1, 0, heads), slice(all, 1, heads, key_heads),
                slice(all, 1, heads + key_heads, key_heads)};
    }
  }

  Expr translate() {
    const Int batch = heads_[0].size(0);
    const Int fresh = heads_[0].size(2);
    const Int total = c_.read_one(c_[6]);
    const Int past_capacity = c_.optional(3) ? c_[3].size(2) : 0;
    present_capacity_ = total < past_capacity ? past_capacity : total;
    is_first_prompt_ = total == fresh;
    Ints pasts{0};
    if (!is_first_prompt_) {
      pasts = c_.read(c_[5]);
      if (batch != std::ssize(pasts))
        fail("seqlens_k has ", pasts.size(), " values, expected ", batch.hint());
      for (Int& past : pasts) {
        past = past + 1 - fresh;
        if (past == past_capacity) past = past_capacity;  // The cache is then continued whole.
        if (past < 0 || past > past_capacity || past + fresh > total) {
          fail("seqlens_k gives a past of ", past.hint(), " positions, expected 0 to ",
               smaller(past_capacity.hint(), total.hint() - fresh.hint()));
        }
      }
      if (std::ranges::all_of(pasts, [&](const Int& past) { return past == pasts[0]; })) {
        pasts.resize(1);
      }
    }
    std::array<Exprs, 3> parts;
    for (Index entry = 0; entry < std::ssize(pasts); ++entry) {
      const Exprs results = attend_sequences(entry, pasts.size() == 1 ? batch : 1, pasts[entry]);
      for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
    }
    c_.set(1, concat(parts[1], 0));
    c_.set(2, concat(parts[2], 0));
    return join_heads(concat(parts[0], 0));
  }

 private:
  static constexpr std::size_t first_refused_input = 11;  ///< Sinks, scales and norms.
  static constexpr std::size_t last_input = 32;

  /// The output and the two presents, for sequences whose pasts are equally long.
  Exprs attend_sequences(Index first, const Int& count, const Int& past) {
    const auto own = [&](const Expr& x) { return slice(x, 0, first, count); };
    const Int fresh = heads_[0].size(2);
    Expr query = own(heads_[0]);
    Expr key = own(heads_[1]);
    Expr value = own(heads_[2]);
    if (c_.integer("do_rotary", 0) != 0) {
      const auto angles_of = [&](const Expr& table) {
        if (c_.optional(9)) return angles_at(table, own(c_[9]), fresh, is_first_prompt_);
        if (table.rank() != 2 || table.size(0) < past + fresh) {
          fail("a cache has shape ", hints_of(table.shape()), ", expected angles for ",
               (past + fresh).hint(), " positions");
        }
        return slice(table, 0, past, fresh);
      };
      const bool interleaves = c_.integer("rotary_interleaved", 0) != 0;
      query = rotated(query, angles_of(c_[7]), angles_of(c_[8]), interleaves);
      key = rotated(key, angles_of(c_[7]), angles_of(c_[8]), interleaves);
    }
    if (past.known() != 0) {
      key = concat({slice(own(c_[3]), 2, 0, past), key}, 2);
      value = concat({slice(own(c_[4]), 2, 0, past), value}, 2);
    }

    ScoreMask mask(query, key);
    if (const Expr bias = c_.optional(10)) {
      mask.add(slice(bias.size(0) == 1 ? bias : own(bias), -1, 0, key.size(2)));
    }
    const bool has_softcap = c_.real("softcap", 0) > 0;
    const bool is_causal = fresh > 1;
    const bool is_causal_in_kernel = is_causal && past.known() == 0 && !has_softcap;
    const Index window = c_.integer("local_window_size", -1);
    mask.keep_window(number(c_.builder(), past, DataType::f32), window > 0 ? window - 1 : -1,
                     is_causal && !is_causal_in_kernel ? 0 : -1);
    const float scale = c_.real("scale", 0) != 0 ? c_.real("scale") : default_scale(query);
    const Expr result = has_softcap
                            ? attend_unfused(c_, query, key, value, mask.sum(), scale)
                            : attend(c_, query, key, value, mask.sum(), scale, is_causal_in_kernel);
    const auto padded_to_capacity = [&](const Expr& x) {
      if (x.size(2) == present_capacity_) return x;
      return pad(x, Ints(4), {0, 0, present_capacity_ - x.size(2), 0}, number_like(x, 0));
    };
    return {result, padded_to_capacity(key), padded_to_capacity(value)};
  }

  Call& c_;
  std::array<Expr, 3> heads_;  ///< The new queries, keys and values.
  Int present_capacity_;
  bool is_first_prompt_ = false;
};

constexpr Operator decoding_table[] = {
    {"com.microsoft.GroupQueryAttention",
     [](Call& c) { return GroupQueryAttention(c).translate(); },
     "causal=1 do_rotary k_quant_type=NONE kv_num_heads local_window_size num_heads qk_output=0 "
     "rotary_interleaved scale sliding_window_cache=0 smooth_softmax=-1|0 softcap "
     "v_quant_type=NONE"},
    {"com.microsoft.RotaryEmbedding", contrib_rotary_embedding,
     "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale"},
};

}  // namespace

Operators decoding_operators() { return decoding_table; }

}  // namespace treadle::onnx
