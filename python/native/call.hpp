// What the bindings of all operators share.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle::python {

/// From None, a name, ("leaky_relu", slope) or ("clamp", min, max).
Activation parse_activation(nanobind::handle activation);

/// From None, "int8" or "int4".
Quantize parse_quantize(nanobind::handle quantize);

/// As in PyTorch, one integer, bare or in a sequence, stands for every axis.
Dims parse_axes(nanobind::handle value, const char* name, int axes);

/// From None, which means all threads, or a positive count.
Context parse_threads(nanobind::handle threads);

/// The counts let tests tell Treadle's work from PyTorch's. `name` must be a literal.
void count_call(std::string_view name);

/// Runs `work(context)` without the GIL, and counts it if it succeeds.
template <class Work>
void run(std::string_view name, nanobind::handle threads, const Work& work) {
  const Context context = parse_threads(threads);
  {
    const nanobind::gil_scoped_release unlocked;
    work(context);
  }
  count_call(name);
}

/// Binds a function whose arguments are positional, and may be None.
template <class Scope, class Result, class... Arguments>
void define(Scope& scope, const char* name, Result (*function)(Arguments...)) {
  scope.def(name, function, (static_cast<void>(sizeof(Arguments)), nanobind::arg().none())...);
}

}  // namespace treadle::python
