#include "treadle/matmul.hpp"

#include "array.hpp"
#include "bindings.hpp"
#include "call.hpp"

namespace treadle::python {
namespace {

nb::object matmul(nb::handle left, nb::handle right, Math math, nb::handle output,
                  nb::handle threads) {
  const Array first = Array::input(left, "left");
  const Array second = Array::input(right, "right");
  const Array product =
      Array::output(output, "out", Matmul::output_shape(first.view().shape, second.view().shape));
  run("matmul", threads, [&](const Context& context) {
    Matmul({.math = math, .output_type = product.view().type})
        .forward(first.view(), second.view(), product.view(), context);
  });
  return product.object();
}

}  // namespace

void bind_matmul(nb::module_& module) { define(module, "matmul", &matmul); }

}  // namespace treadle::python
