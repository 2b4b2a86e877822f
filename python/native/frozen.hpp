#pragma once

#include <nanobind/nanobind.h>

namespace treadle::python {

/// What the registry's `entries` hold for these tensors and this mode, if it is current. Otherwise
/// None. It is for inference alone, so the tensors may have `requires_grad`.
nanobind::object find_for_inference(const nanobind::dict& entries, const nanobind::tuple& tensors,
                                    nanobind::handle mode);

}  // namespace treadle::python
