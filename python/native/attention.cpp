#include "treadle/attention.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <tuple>

#include "array.hpp"
#include "bindings.hpp"
#include "call.hpp"
#include "ops/attention/pass.hpp"

namespace treadle::python {
namespace {

/// The scale, whether it is causal, the math, the dropout and the seed.
using AttentionOptions = std::tuple<std::optional<float>, bool, Math, float, std::uint64_t>;

struct AttentionArguments {
  /// The query, key, value and mask.
  AttentionArguments(const nb::tuple& inputs, const AttentionOptions& options)
      : query(Array::input(inputs[0], "query")),
        key(Array::input(inputs[1], "key")),
        value(Array::input(inputs[2], "value")),
        mask(Array::input(inputs[3], "mask")),
        n(query.view().shape, key.view().shape, value.view().shape) {
    std::tie(spec.scale, spec.causal, spec.math, spec.dropout, seed) = options;
  }

  Array query;
  Array key;
  Array value;
  Array mask;
  AttentionSizes n;
  AttentionSpec spec;
  std::uint64_t seed = 0;
};

nb::object attention_forward(const nb::tuple& inputs, const AttentionOptions& options,
                             nb::handle log_sum_exp, nb::handle target, nb::handle threads) {
  const AttentionArguments in(inputs, options);
  const AttentionSizes& n = in.n;
  const Array output = Array::output(target, "out", {n.batch, n.heads, n.queries, n.value_size});
  const Array totals = Array::output(log_sum_exp, "log_sum_exp", {n.batch, n.heads, n.queries});
  run("attention", threads, [&](const Context& context) {
    Attention(in.spec).forward(in.query.view(), in.key.view(), in.value.view(), output.view(),
                               context, {in.mask.view(), in.seed, totals.view()});
  });
  return output.object();
}

/// `saved` is the output and the log-sum-exp. There is a target for each input.
nb::tuple attention_backward(nb::handle output_gradient, const nb::tuple& inputs,
                             const nb::tuple& saved, const AttentionOptions& options,
                             const nb::tuple& targets, nb::handle threads) {
  const AttentionArguments in(inputs, options);
  const AttentionSizes& n = in.n;
  const Array gradient = Array::input(output_gradient, "output_gradient");
  const Array output = Array::input(saved[0], "output");
  const Array totals = Array::input(saved[1], "log_sum_exp");
  const Array of_query = Array::output(targets[0], "query_gradient", in.query.view().shape);
  const Array of_key = Array::output(targets[1], "key_gradient", in.key.view().shape);
  const Array of_value = Array::output(targets[2], "value_gradient", in.value.view().shape);
  const Array of_mask =
      Array::output(targets[3], "mask_gradient", {n.batch, n.heads, n.queries, n.keys});
  run("attention_backward", threads, [&](const Context& context) {
    Attention(in.spec).backward({.output_gradient = gradient.view(),
                                 .query = in.query.view(),
                                 .key = in.key.view(),
                                 .value = in.value.view(),
                                 .mask = in.mask.view(),
                                 .output = output.view(),
                                 .log_sum_exp = totals.view(),
                                 .seed = in.seed,
                                 .query_gradient = of_query.view(),
                                 .key_gradient = of_key.view(),
                                 .value_gradient = of_value.view(),
                                 .mask_gradient = of_mask.view()},
                                context);
  });
  return nb::make_tuple(of_query.object(), of_key.object(), of_value.object(), of_mask.object());
}

}  // namespace

void bind_attention(nb::module_& module) {
  define(module, "attention_forward", &attention_forward);
  define(module, "attention_backward", &attention_backward);
}

}  // namespace treadle::python
