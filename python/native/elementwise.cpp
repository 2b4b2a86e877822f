#include "treadle/elementwise.hpp"

#include <cstdint>

#include "array.hpp"
#include "bindings.hpp"
#include "call.hpp"

namespace treadle::python {
namespace {

nb::object elementwise(nb::handle input, nb::handle activation, nb::handle factor,
                       nb::handle residual, float dropout, std::uint64_t seed, nb::handle output,
                       nb::handle threads) {
  const Elementwise op({parse_activation(activation), dropout});
  const Array values = Array::input(input, "input");
  const Array factors = Array::input(factor, "factor", Array::Types::all);
  const Array addends = Array::input(residual, "residual");
  const Array result = Array::output(output, "out", values.view().shape);
  run("elementwise", threads, [&](const Context& context) {
    op.forward(values.view(), result.view(), context, {factors.view(), addends.view(), seed});
  });
  return result.object();
}

nb::object elementwise_backward(nb::handle output_gradient, nb::handle input, nb::handle activation,
                                nb::handle factor, float dropout, std::uint64_t seed,
                                nb::handle input_gradient, nb::handle threads) {
  const Elementwise op({parse_activation(activation), dropout});
  const Array gradient = Array::input(output_gradient, "output_gradient");
  const Array values = Array::input(input, "input");
  const Array factors = Array::input(factor, "factor", Array::Types::all);
  const Array result = Array::output(input_gradient, "out", gradient.view().shape);
  run("elementwise_backward", threads, [&](const Context& context) {
    op.backward(gradient.view(), values.view(), result.view(), context,
                {.factor = factors.view(), .seed = seed});
  });
  return result.object();
}

}  // namespace

void bind_elementwise(nb::module_& module) {
  define(module, "elementwise", &elementwise);
  define(module, "elementwise_backward", &elementwise_backward);
}

}  // namespace treadle::python
