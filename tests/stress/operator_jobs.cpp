// Each job is a forward and a backward pass. Its results are the gradients, which depend on both.
#include "jobs.hpp"
#include "treadle/treadle.hpp"

namespace treadle::test {
namespace {

Tensor any_input(Random& random, const Dims& shape) { return random.input(shape, random.type()); }

Job norm_job(Random& random, NormKind kind) {
  const Dims shape{6, 24, 15, 24};
  const Norm norm(
      {.kind = kind, .groups = kind == NormKind::group ? 4 : 1, .activation = Activation::relu()});
  const Tensor input = any_input(random, shape);
  const Tensor weight = any_input(random, {24});
  const Tensor output = random.output(shape, random.type());
  const Tensor mean = kind == NormKind::rms ? Tensor() : Tensor(norm.statistics_shape(shape));
  const Tensor inverse_deviation(norm.statistics_shape(shape));
  const Tensor input_gradient = random.output(shape, random.type());
  const Tensor weight_gradient({24});
  const auto run = [=](const Context& context) {
    norm.forward(input.view(), {weight.view()}, output.view(), context,
                 {.mean = mean.view(), .inverse_deviation = inverse_deviation.view()});
    norm.backward({.output_gradient = output.view(),
                   .input = input.view(),
                   .weight = weight.view(),
                   .mean = mean.view(),
                   .inverse_deviation = inverse_deviation.view(),
                   .input_gradient = input_gradient.view(),
                   .weight_gradient = weight_gradient.view()},
                  context);
  };
  return {"norm", run, {input_gradient, weight_gradient}};
}

Job softmax_job(Random& random) {
  const Dims shape{20, 30, 70};
  const Softmax softmax({random.one_in(2), false, static_cast<int>(random.between(0, 2))});
  const Tensor input = random.input(shape, DataType::bf16);
  const Tensor output = random.output(shape, random.type());
  const Tensor gradient = random.output(shape, random.type());
  const auto run = [=](const Context& context) {
    softmax.forward(input.view(), output.view(), context);
    softmax.backward(input.view(), output.view(), gradient.view(), context);
  };
  return {"softmax", run, {gradient}};
}

Job attention_job(Random& random) {
  const AttentionSpec spec{.causal = random.one_in(2), .dropout = 0.1F};
  const Tensor query = any_input(random, {1, 4, 70, 24});
  const Tensor key = any_input(random, {1, 2, 90, 24});
  const Tensor value = any_input(random, key.shape());
  const Tensor output(query.shape());
  const Tensor log_sum_exp({1, 4, 70});
  const std::vector gradients{Tensor(query.shape()), Tensor(key.shape()), Tensor(key.shape())};
  const auto run = [=](const Context& context) {
    const Attention attention(spec);
    attention.forward(query.view(), key.view(), value.view(), output.view(), context,
                      {.log_sum_exp = log_sum_exp.view()});
    attention.backward({query.view(),
                        query.view(),
                        key.view(),
                        value.view(),
                        {},
                        output.view(),
                        log_sum_exp.view(),
                        0,
                        gradients[0].view(),
                        gradients[1].view(),
                        gradients[2].view()},
                       context);
  };
  return {"attention", run, gradients};
}

Job pool_job(Random& random) {
  const Pool pool({.kernel = {3, 3}, .stride = {2, 2}});
  const Tensor input = any_input(random, {4, 20, 30, 31});
  const Tensor output(pool.output_shape(input.shape()));
  const Tensor indices(output.shape(), DataType::s32);
  const Tensor gradient = random.output(input.shape(), random.type());
  const auto run = [=](const Context& context) {
    pool.forward(input.view(), output.view(), context, indices.view());
    pool.backward(output.view(), indices.view(), gradient.view(), context);
  };
  return {"pool", run, {gradient}};
}

Job embedding_job(Random& random) {
  const Tensor weight = any_input(random, {50, 130});
  std::vector<Index> rows(400);
  for (Index& row : rows) row = random.between(0, 49);
  const Tensor output({std::ssize(rows), 130});
  const Tensor gradient = random.output(weight.shape(), random.type());
  const auto run = [=](const Context& context) {
    const ConstTensorView indices(rows.data(), {std::ssize(rows)});
    Embedding().forward(indices, weight.view(), output.view(), context);
    Embedding().backward(output.view(), indices, gradient.view(), context);
  };
  return {"embedding", run, {gradient}};
}

Job elementwise_job(Random& random) {
  const Elementwise op({random.activation(), 0.2F});
  const Tensor input = any_input(random, {300, 170});
  const Tensor output(input.shape());
  const Tensor gradient = random.output(input.shape(), random.type());
  const auto run = [=](const Context& context) {
    op.forward(input.view(), output.view(), context);
    op.backward(output.view(), input.view(), gradient.view(), context);
  };
  return {"elementwise", run, {gradient}};
}

}  // namespace

std::vector<Job> operator_jobs(Random& random) {
  std::vector jobs{softmax_job(random), attention_job(random), pool_job(random),
                   embedding_job(random), elementwise_job(random)};
  for (const NormKind kind : {NormKind::layer, NormKind::rms, NormKind::group, NormKind::batch}) {
    jobs.push_back(norm_job(random, kind));
  }
  return jobs;
}

}  // namespace treadle::test
