// Ctrl-C during a call that has released the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "platform/process.hpp"

namespace treadle::python {

/// Runs Python's pending signal handlers, and throws what they raise. Only the main thread runs
/// them, so no other waits for the GIL. Python cannot be asked which that is without the GIL.
inline void check_signals() {
  if (!is_main_thread()) return;
  const nanobind::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

}  // namespace treadle::python
