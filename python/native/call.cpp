#include "call.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "bindings.hpp"

namespace treadle::python {
namespace {

namespace nb = nanobind;

constexpr auto named_activations = std::to_array<std::pair<std::string_view, Activation>>({
    {"relu", Activation::relu()},
    {"gelu", Activation::gelu()},
    {"gelu_tanh", Activation::gelu_tanh()},
    {"silu", Activation::silu()},
    {"tanh", Activation::tanh()},
    {"sigmoid", Activation::sigmoid()},
    {"leaky_relu", Activation::leaky_relu()},
    {"hardswish", Activation::hardswish()},
    {"hardsigmoid", Activation::hardsigmoid()},
});

/// Guarded by the GIL.
std::map<std::string_view, std::uint64_t>& call_counts() {
  static std::map<std::string_view, std::uint64_t> counts;
  return counts;
}

}  // namespace

Activation parse_activation(nb::handle activation) {
  if (activation.is_none()) return {};
  if (std::string_view given; nb::try_cast(activation, given)) {
    for (const auto& [name, named] : named_activations) {
      if (name == given) return named;
    }
  } else if (std::tuple<std::string_view, float, float> clamp; nb::try_cast(activation, clamp)) {
    const auto [name, min, max] = clamp;
    if (name == "clamp") return Activation::clamp(min, max);
  } else if (std::tuple<std::string_view, float> leaky; nb::try_cast(activation, leaky)) {
    const auto [name, slope] = leaky;
    if (name == "leaky_relu") return Activation::leaky_relu(slope);
  }
  std::string message =
      std::string("activation is ") + nb::repr(activation).c_str() + ", expected ";
  for (const auto& [name, named] : named_activations) message.append("'").append(name) += "', ";
  fail(message, "('leaky_relu', slope), ('clamp', min, max) or None");
}

Quantize parse_quantize(nb::handle quantize) {
  if (quantize.is_none()) return Quantize::none;
  if (std::string_view name; nb::try_cast(quantize, name)) {
    if (name == "int8") return Quantize::int8;
    if (name == "int4") return Quantize::int4;
  }
  fail("quantize is ", nb::repr(quantize).c_str(), ", expected 'int8', 'int4' or None");
}

Dims parse_axes(nb::handle value, const char* name, int axes) {
  std::vector<Index> sizes(1);
  const bool parsed = PySequence_Check(value.ptr()) != 0 ? nb::try_cast(value, sizes)
                                                         : nb::try_cast(value, sizes[0]);
  if (!parsed || (sizes.size() != 1 && std::cmp_not_equal(sizes.size(), axes))) {
    fail(name, " is ", nb::repr(value).c_str(), ", expected an integer, or one for each of ", axes,
         " axes");
  }
  sizes.resize(axes, sizes[0]);
  return Dims(sizes);
}

Context parse_threads(nb::handle threads) {
  if (threads.is_none()) return {};
  int count = 0;
  if (!nb::try_cast(threads, count) || count < 1) {
    fail("threads is ", nb::repr(threads).c_str(), ", expected a positive integer or None");
  }
  return {.threads = count};
}

void count_call(std::string_view name) { ++call_counts()[name]; }

void bind_call(nb::module_& module) {
  nb::enum_<Math>(module, "Math")
      .value("f32", Math::f32)
      .value("bf16", Math::bf16)
      .value("fast", Math::fast)
      .value("f16", Math::f16);
  module.def("call_counts", [] { return call_counts(); });
}

}  // namespace treadle::python
