#include "ops/attention/pass.hpp"

#include <cmath>
#include <cstring>

#include "ops/copy_block.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

/// One step of SplitMix64.
std::uint64_t scrambled(std::uint64_t x) {
  x += 0x9e3779b97f4a7c15U;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

void check_axes(std::string_view name, const Dims& shape) {
  if (shape.rank() != 4)
    fail(name, " has shape ", shape, ", expected batch, heads, length and size");
  checked_elements(name, shape);
}

void check_shape(std::string_view name, const Dims& shape, const Dims& expected) {
  if (shape != expected) fail(name, " has shape ", shape, ", expected ", expected);
}

}  // namespace

AttentionSizes::AttentionSizes(const Dims& query, const Dims& key, const Dims& value) {
  check_axes("query", query);
  check_axes("key", key);
  check_axes("value", value);
  batch = query[0];
  heads = query[1];
  key_heads = key[1];
  queries = query[2];
  keys = key[2];
  size = query[3];
  value_size = value[3];
  check_shape("key", key, {batch, key_heads, keys, size});
  if (key_heads == 0 ? heads != 0 : heads % key_heads != 0) {
    fail("key has shape ", key, ", expected heads that divide the query's ", heads);
  }
  check_shape("value", value, {batch, key_heads, keys, value_size});
}

void check_spec(const AttentionSpec& spec) {
  check_option("math", spec.math);
  if (!(spec.dropout >= 0 && spec.dropout <= 1)) {
    fail("dropout is ", spec.dropout, ", expected 0 to 1");
  }
}

AttentionPass::AttentionPass(const AttentionSpec& spec, const ConstTensorView& query,
                             const ConstTensorView& key, const ConstTensorView& value,
                             const ConstTensorView& mask, const void* seed)
    : spec_(spec), kernels_(&active_kernels()), seed_(seed) {
  check_spec(spec);
  if (drops() && seed == nullptr) fail("seed is missing, expected one for dropout");
  check_tensor({"query", query});
  check_tensor({"key", key});
  check_tensor({"value", value});
  n_ = {query.shape, key.shape, value.shape};
  if (mask.given()) {
    check_tensor({"mask", mask});
    const Dims scores{n_.batch, n_.heads, n_.queries, n_.keys};
    if (!broadcasts_to(mask.shape, scores)) {
      fail("mask has shape ", mask.shape, ", expected one that broadcasts to ", scores);
    }
  }
  heads_per_key_ = n_.heads / larger(n_.key_heads, 1);
  scale_ = spec.scale ? *spec.scale : static_cast<float>(1 / std::sqrt(larger(n_.size, 1)));
  dropout_scale_ = static_cast<float>(spec.dropout == 1 ? 0 : 1 / (1.0 - spec.dropout));
  query_ = Heads({"query", query});
  key_ = Heads({"key", key});
  value_ = Heads({"value", value});
  mask_ = Heads({"mask", mask});
}

Heads AttentionPass::log_sum_exp_of(const ConstTensorView& tensor) const {
  const Argument argument("log_sum_exp", tensor);
  check_tensor(argument, {n_.batch, n_.heads, n_.queries}, DataType::f32);
  Heads heads;
  heads.first = {argument.data, DataType::f32, stride_or(argument, 2, 0), 0};
  heads.batch_stride = stride_or(argument, 0, 0);
  heads.head_stride = stride_or(argument, 1, 0);
  return heads;
}

Index AttentionPass::unmasked_keys(const Matrix& mask, Index rows, Index keys) {
  if (!mask) return keys;
  const auto last_shown = [&]<class Word>(Word hidden) {
    Index end = 0;
    for (Index row = mask.row_stride == 0 ? 1 : rows; row-- > 0 && end < keys;) {
      const auto* words = reinterpret_cast<const Word*>(mask.at(row, 0));
      Index count = keys;
      // Without a branch for each, the compiler compares a vector of them at once.
      for (constexpr Index run = 32; mask.column_stride == 1 && count - run >= end; count -= run) {
        Word differences = 0;
        for (Index i = count - run; i < count; ++i) differences |= words[i] ^ hidden;
        if (differences != 0) break;
      }
      while (count > end && words[(count - 1) * mask.column_stride] == hidden) --count;
      end = count;
    }
    return end;
  };
  // The bits of minus infinity.
  if (mask.type == DataType::f32) return last_shown(std::uint32_t{0xff800000});
  return last_shown(static_cast<std::uint16_t>(mask.type == DataType::bf16 ? 0xff80 : 0xfc00));
}

Matrix AttentionPass::staged_mask(const Matrix& mask, std::byte* memory, Index stride) {
  if (!mask) return {};
  return mask.row_stride == 0 ? Matrix{memory, DataType::f32, 1, 0} : f32_rows(memory, stride);
}

void AttentionPass::stage_mask(const Matrix& mask, Index queries, Index keys,
                               const Matrix& staged) const {
  copy_block(*kernels_, mask.row_stride == 0 ? 1 : queries, keys, mask, staged.transposed());
}

WeightDropout AttentionPass::dropout(Index batch, Index head, Range queries, Range keys) const {
  std::uint64_t seed = 0;
  std::memcpy(&seed, seed_, sizeof seed);
  const std::uint64_t stream = scrambled(scrambled(scrambled(seed) + batch) + head);
  const double share = spec_.dropout;
  return {.query_stream = stream,
          .key_stream = scrambled(stream),
          .first_query = queries.begin,
          .first_key = keys.begin,
          .threshold = static_cast<std::int32_t>(share == 1 ? 0 : (share - 0.5) * 0x1p32),
          .scale = dropout_scale_};
}

}  // namespace treadle
