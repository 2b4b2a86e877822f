#include "treadle/pool.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <string_view>
#include <vector>

#include "array.hpp"
#include "base/fail.hpp"
#include "bindings.hpp"
#include "call.hpp"

namespace treadle::python {
namespace {

/// `form` holds kind, kernel, stride, dilation, padding, padding_end, ceil_mode and counts_padding.
Pool parse_pool(const nb::tuple& form, const Dims& input) {
  const int axes = input.rank() - 2;
  if (axes < 1 || axes > 3) {
    fail("input has shape ", input, ", expected a batch, channels and 1 to 3 spatial axes");
  }
  std::string_view kind;
  if (!nb::try_cast(form[0], kind) || (kind != "max" && kind != "average")) {
    fail("kind is ", nb::repr(form[0]).c_str(), ", expected 'max' or 'average'");
  }
  const auto list = [&](int place, const char* name) {
    return form[place].is_none() ? Dims() : parse_axes(form[place], name, axes);
  };
  return Pool({.kind = kind == "max" ? PoolKind::max : PoolKind::average,
               .kernel = parse_axes(form[1], "kernel", axes),
               .stride = list(2, "stride"),
               .dilation = list(3, "dilation"),
               .padding = list(4, "padding"),
               .ceil_mode = nb::cast<bool>(form[6]),
               .counts_padding = nb::cast<bool>(form[7]),
               .padding_end = list(5, "padding_end")});
}

nb::tuple pool(nb::handle input, const nb::tuple& form, nb::handle output, nb::handle indices,
               nb::handle threads) {
  const Array image = Array::input(input, "input");
  const Pool op = parse_pool(form, image.view().shape);
  const Dims shape = op.output_shape(image.view().shape);
  const Array pooled = Array::output(output, "out", shape);
  const Array places = Array::output(indices, "indices", shape, Array::Types::all);
  run("pool", threads, [&](const Context& context) {
    op.forward(image.view(), pooled.view(), context, places.view());
  });
  return nb::make_tuple(pooled.object(), places.object());
}

nb::object pool_backward(nb::handle output_gradient, const std::vector<Index>& input_shape,
                         const nb::tuple& form, nb::handle indices, nb::handle input_gradient,
                         nb::handle threads) {
  const Dims shape(input_shape);
  const Pool op = parse_pool(form, shape);
  op.output_shape(shape);  // For its errors, before a result of that shape is made.
  const Array gradient = Array::input(output_gradient, "output_gradient");
  const Array places = Array::input(indices, "indices", Array::Types::all);
  const Array result = Array::output(input_gradient, "out", shape);
  if (result.view().shape != shape)
    fail("out has shape ", result.view().shape, ", expected ", shape);
  run("pool_backward", threads, [&](const Context& context) {
    op.backward(gradient.view(), places.view(), result.view(), context);
  });
  return result.object();
}

}  // namespace

void bind_pool(nb::module_& module) {
  define(module, "pool", &pool);
  define(module, "pool_backward", &pool_backward);
}

}  // namespace treadle::python
