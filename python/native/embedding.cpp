#include "treadle/embedding.hpp"

#include <nanobind/stl/optional.h>

#include <optional>

#include "array.hpp"
#include "base/checks.hpp"
#include "bindings.hpp"
#include "call.hpp"

namespace treadle::python {
namespace {

nb::object embedding(nb::handle indices, nb::handle weight, nb::handle output, nb::handle threads) {
  const Array lookups = Array::input(indices, "indices", Array::Types::all);
  const Array table = Array::input(weight, "weight");
  const Array vectors = Array::output(
      output, "out", Embedding::output_shape(lookups.view().shape, table.view().shape));
  run("embedding", threads, [&](const Context& context) {
    Embedding().forward(lookups.view(), table.view(), vectors.view(), context);
  });
  return vectors.object();
}

nb::object embedding_backward(nb::handle output_gradient, nb::handle indices, Index rows,
                              std::optional<Index> padding_index, nb::handle weight_gradient,
                              bool accumulate, nb::handle threads) {
  const Array vectors = Array::input(output_gradient, "output_gradient");
  const Array lookups = Array::input(indices, "indices", Array::Types::all);
  check_size("rows", rows);
  check_tensor({"output_gradient", vectors.view()}, 1);
  const Dims shape{rows, *(vectors.view().shape.end() - 1)};
  const Array table = Array::output(weight_gradient, "out", shape);
  check_tensor({"out", table.view()}, shape);
  run("embedding_backward", threads, [&](const Context& context) {
    Embedding({padding_index})
        .backward(vectors.view(), lookups.view(), table.view(), context, accumulate);
  });
  return table.object();
}

}  // namespace

void bind_embedding(nb::module_& module) {
  define(module, "embedding", &embedding);
  define(module, "embedding_backward", &embedding_backward);
}

}  // namespace treadle::python
