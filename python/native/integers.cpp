// The operators on a host's integers, as far as `treadle bench` times them. Each function sets a
// call up, and returns a function that makes it.
#include <nanobind/stl/pair.h>

#include <cstdint>
#include <utility>

#include "array.hpp"
#include "bindings.hpp"
#include "call.hpp"
#include "conv_spec.hpp"
#include "treadle/treadle.hpp"

namespace treadle::python {
namespace {

/// It comes as (input, weight, scales, output, the input's quantization, the output's).
struct IntegerArrays {
  explicit IntegerArrays(const nb::tuple& given)
      : input(Array::integers(given[0], "input")),
        weight(Array::integers(given[1], "weight")),
        scales(Array::input(given[2], "scales")),
        output(Array::integers(given[3], "output")),
        of_input(quantization(given[4])),
        of_output(quantization(given[5])) {}

  static Quantization quantization(nb::handle given) {
    const auto [scale, zero_point] = nb::cast<std::pair<float, std::int32_t>>(given);
    return {scale, zero_point};
  }

  Array input;
  Array weight;
  Array scales;
  Array output;
  Quantization of_input;
  Quantization of_output;
};

template <class Layer>
nb::object layer_call(const Layer& layer, const IntegerArrays& arrays, nb::handle bias) {
  const PackedWeights packed =
      layer.pack({arrays.weight.view(), Array::input(bias, "bias").view(), arrays.scales.view()});
  return nb::cpp_function([=](nb::handle threads) {
    run("integers", threads, [&](const Context& context) {
      layer.forward(
          arrays.input.view(), packed, arrays.output.view(), context,
          {.input_quantization = arrays.of_input, .output_quantization = arrays.of_output});
    });
  });
}

nb::object integer_linear(const nb::tuple& given, nb::handle bias) {
  const IntegerArrays arrays(given);
  const Dims& shape = arrays.weight.view().shape;
  return layer_call(Linear({.in_features = shape[1],
                            .out_features = shape[0],
                            .weight_type = DataType::s8,
                            .output_type = arrays.output.view().type}),
                    arrays, bias);
}

nb::object integer_conv(const nb::tuple& given, nb::handle bias, const nb::tuple& form) {
  const IntegerArrays arrays(given);
  return layer_call(
      Conv(conv_spec(arrays.weight.view(), form, nb::none(), Math::f32, arrays.output.view().type)),
      arrays, bias);
}

nb::object integer_matmul(const nb::tuple& given) {
  const IntegerArrays arrays(given);
  const Matmul matmul({.output_type = arrays.output.view().type, .integer_factors = true});
  return nb::cpp_function([=](nb::handle threads) {
    run("integers", threads, [&](const Context& context) {
      matmul.forward(arrays.input.view(), arrays.weight.view(), arrays.output.view(), context,
                     {arrays.of_input, arrays.scales.view(), {}, arrays.of_output});
    });
  });
}

}  // namespace

void bind_integers(nb::module_& module) {
  define(module, "integer_linear", &integer_linear);
  define(module, "integer_conv", &integer_conv);
  define(module, "integer_matmul", &integer_matmul);
}

}  // namespace treadle::python
