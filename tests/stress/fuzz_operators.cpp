// The lives of the operators that multiply by no weights.
#include <algorithm>
#include <array>

#include "fuzz_lives.hpp"

namespace treadle::test {
namespace {

List any_shape(FuzzInput& in) { return in.numbers(in.number(0, 5) & 7, 0, 9); }

const float* optional_real(FuzzInput& in) {
  return in.flag() ? in.keep(std::vector{in.real()}) : nullptr;
}

/// It broadcasts to `shape`.
const treadle_tensor* optional_factor(FuzzInput& in, List shape) {
  for (std::int64_t& size : shape) size = in.flag() ? 1 : size;
  return in.flag() ? in.tensor(shape, TREADLE_BOOL) : in.optional_tensor(shape);
}

}  // namespace

void fuzz_norm(FuzzInput& in, std::int32_t workers, std::int32_t pass) {
  const treadle_norm_spec spec{
      0,         in.number(0, 3), optional_real(in), in.number(0, 3), in.number(0, 10),
      in.real(), in.real(),       in.real(),         in.number(0, 1), optional_real(in)};
  treadle_norm* norm = nullptr;
  TRY(treadle_norm_create(in.sized(spec), &norm));
  const Owner<treadle_norm> owner(norm, treadle_norm_destroy);
  const List shape = any_shape(in);
  const bool is_of_rows = spec.kind == TREADLE_NORM_LAYER || spec.kind == TREADLE_NORM_RMS;
  const treadle_tensor* described = in.shape_only(shape);
  List statistics(shape.size() + 2);
  std::size_t bytes = 0;
  TRY(treadle_norm_statistics_shape(norm, described, statistics.data()));
  TRY(treadle_norm_scratch_bytes(norm, described, workers, pass, &bytes));
  if (shape.size() < (is_of_rows ? 1 : 2)) return;  // Its spec was cut short, and lost the kind.
  statistics.resize(is_of_rows ? shape.size() - 1 : spec.kind == TREADLE_NORM_GROUP ? 2 : 1);
  const List features{is_of_rows ? shape.back() : shape[1]};
  const treadle_context* context = in.context(workers, bytes);
  const auto whole = [&] { return in.optional_tensor(shape); };
  const auto parameter = [&] { return in.optional_tensor(features); };
  const auto statistic = [&] { return in.optional_tensor(statistics); };
  const std::array needed{in.tensor(shape, in.type()), in.tensor(shape, in.type())};
  if (pass == TREADLE_PASS_FORWARD) {
    const auto* args = in.sized(
        treadle_norm_forward_args{0, needed[0], needed[1], parameter(), parameter(), whole(),
                                  whole(), statistic(), statistic(), parameter(), parameter()});
    TRY(treadle_norm_forward(norm, args, context));
    return;
  }
  const auto* args = in.sized(treadle_norm_backward_args{
      0, needed[0], needed[1], parameter(), parameter(), statistic(), statistic(), whole(), whole(),
      parameter(), parameter(), whole(), in.number(0, 1)});
  TRY(treadle_norm_backward(norm, args, context));
}

void fuzz_softmax(FuzzInput& in, std::int32_t workers, std::int32_t pass) {
  const treadle_softmax_spec spec{0, in.number(0, 1), in.number(0, 1),
                                  in.flag() ? in.keep(in.numbers(1, -3, 3)) : nullptr};
  treadle_softmax* softmax = nullptr;
  TRY(treadle_softmax_create(in.sized(spec), &softmax));
  const Owner<treadle_softmax> owner(softmax, treadle_softmax_destroy);
  const List shape = any_shape(in);
  const treadle_tensor* described = in.shape_only(shape);
  std::size_t bytes = 0;
  TRY(treadle_softmax_scratch_bytes(softmax, described, workers, pass, &bytes));
  const treadle_context* context = in.context(workers, bytes);
  const std::array tensors{in.tensor(shape, in.type()), in.tensor(shape, in.type()),
                           in.tensor(shape, in.type())};
  TRY(pass == TREADLE_PASS_FORWARD
          ? treadle_softmax_forward(softmax, tensors[0], tensors[1], context)
          : treadle_softmax_backward(softmax, tensors[0], tensors[1], tensors[2], context));
}

void fuzz_attention(FuzzInput& in, std::int32_t workers, std::int32_t pass) {
  const treadle_attention_spec spec{0,         optional_real(in), in.number(0, 1),
                                    in.math(), in.number(0, 1),   in.real()};
  treadle_attention* attention = nullptr;
  TRY(treadle_attention_create(in.sized(spec), &attention));
  const Owner<treadle_attention> owner(attention, treadle_attention_destroy);
  const List query{in.number(0, 2), in.number(0, 4), in.number(0, 70), in.number(0, 20)};
  const List key{query[0], in.number(1, 2), in.number(0, 140), query[3]};
  const List value{key[0], key[1], key[2], in.number(0, 20)};
  const List output{query[0], query[1], query[2], value[3]};
  const List scores{query[0], query[1], query[2], key[2]};
  const std::array shapes{in.shape_only(query), in.shape_only(key), in.shape_only(value)};
  std::size_t bytes = 0;
  TRY(treadle_attention_scratch_bytes(attention, shapes[0], shapes[1], shapes[2], workers, pass,
                                      &bytes));
  const treadle_context* context = in.context(workers, bytes);
  const treadle_attention_forward_args fields{
      0,
      in.tensor(query, in.type()),
      in.tensor(key, in.type()),
      in.tensor(value, in.type()),
      in.tensor(output, in.type()),
      optional_factor(in, scores),
      1,
      in.tensor({query.begin(), query.end() - 1}, TREADLE_F32)};
  if (pass == TREADLE_PASS_FORWARD) {
    const auto* args = in.sized(fields);
    TRY(treadle_attention_forward(attention, args, context));
    return;
  }
  const auto* args = in.sized(treadle_attention_backward_args{
      0, in.tensor(output, in.type()), fields.query, fields.key, fields.value, fields.mask,
      fields.output, fields.log_sum_exp, 1, in.optional_tensor(query), in.optional_tensor(key),
      in.optional_tensor(value), in.optional_tensor(scores)});
  TRY(treadle_attention_backward(attention, args, context));
}

void fuzz_pool(FuzzInput& in, std::int32_t workers, std::int32_t pass) {
  const std::int64_t rank = in.number(1, 3);
  const auto axes = static_cast<std::size_t>(std::clamp<std::int64_t>(rank, 1, 3));
  const auto list = [&](int low, int high) {
    return in.flag() ? in.keep(in.numbers(axes, low, high)) : nullptr;
  };
  const treadle_pool_spec spec{0,
                               in.number(0, 1),
                               rank,
                               in.keep(in.numbers(axes, 1, 5)),
                               list(1, 3),
                               list(1, 3),
                               list(0, 2),
                               list(0, 2),
                               in.number(0, 1),
                               in.number(0, 1)};
  treadle_pool* pool = nullptr;
  TRY(treadle_pool_create(in.sized(spec), &pool));
  const Owner<treadle_pool> owner(pool, treadle_pool_destroy);
  const List input = in.numbers(axes + 2, 0, 12);
  const treadle_tensor* described = in.shape_only(input);
  List output(input.size());
  std::size_t bytes = 0;
  TRY(treadle_pool_output_shape(pool, described, output.data()));
  TRY(treadle_pool_scratch_bytes(pool, described, workers, pass, &bytes));
  const treadle_context* context = in.context(workers, bytes);
  const std::array tensors{in.tensor(input, in.type()), in.tensor(output, in.type()),
                           in.flag() ? in.tensor(output, in.index_type()) : nullptr};
  TRY(pass == TREADLE_PASS_FORWARD
          ? treadle_pool_forward(pool, tensors[0], tensors[1], tensors[2], context)
          : treadle_pool_backward(pool, tensors[1], tensors[2], tensors[0], context));
}

void fuzz_embedding(FuzzInput& in, std::int32_t workers, std::int32_t pass) {
  const treadle_embedding_spec spec{0, in.number(0, 1), in.number(0, 9)};
  treadle_embedding* embedding = nullptr;
  TRY(treadle_embedding_create(in.sized(spec), &embedding));
  const Owner<treadle_embedding> owner(embedding, treadle_embedding_destroy);
  const List indices = any_shape(in);
  const List weight = in.numbers(2, 0, 40);
  List output = indices;
  output.push_back(weight[1]);
  const std::array shapes{in.shape_only(indices), in.shape_only(weight)};
  std::size_t bytes = 0;
  TRY(treadle_embedding_scratch_bytes(embedding, shapes[0], shapes[1], workers, pass, &bytes));
  const treadle_context* context = in.context(workers, bytes);
  const std::array tensors{in.tensor(indices, in.index_type()), in.tensor(weight, in.type()),
                           in.tensor(output, in.type())};
  const std::int64_t accumulate = in.number(0, 1);
  TRY(pass == TREADLE_PASS_FORWARD
          ? treadle_embedding_forward(embedding, tensors[0], tensors[1], tensors[2], context)
          : treadle_embedding_backward(embedding, tensors[2], tensors[0], tensors[1], accumulate,
                                       context));
}

void fuzz_elementwise(FuzzInput& in, std::int32_t workers, std::int32_t pass) {
  const treadle_elementwise_spec spec{0,         in.number(0, 10), in.real(),
                                      in.real(), in.real(),        in.real()};
  treadle_elementwise* op = nullptr;
  TRY(treadle_elementwise_create(in.sized(spec), &op));
  const Owner<treadle_elementwise> owner(op, treadle_elementwise_destroy);
  const List shape = any_shape(in);
  std::size_t bytes = 0;
  TRY(treadle_elementwise_scratch_bytes(op, workers, &bytes));
  const treadle_context* context = in.context(workers, bytes);
  const auto* extras = in.sized(
      treadle_elementwise_extras{0, optional_factor(in, shape), in.optional_tensor(shape), 1});
  const std::array tensors{in.tensor(shape, in.type()), in.tensor(shape, in.type()),
                           in.optional_tensor(shape)};
  TRY(pass == TREADLE_PASS_FORWARD
          ? treadle_elementwise_forward(op, tensors[0], tensors[1], extras, context)
          : treadle_elementwise_backward(op, tensors[0], tensors[2], tensors[1], extras, context));
}

}  // namespace treadle::test
