#include "open_calls.hpp"

#include <nanobind/nanobind.h>

#include <utility>

#include "bindings.hpp"

namespace treadle::python {
namespace {

namespace nb = nanobind;

/// Asking for a frame can allocate it. A collection could then let its thread run, and end.
class CollectorPause {
 public:
  CollectorPause() = default;
  CollectorPause(const CollectorPause&) = delete;
  CollectorPause& operator=(const CollectorPause&) = delete;
  ~CollectorPause() {
    if (was_enabled_) PyGC_Enable();
  }

 private:
  bool was_enabled_ = PyGC_Disable() != 0;
};

PyThreadState* first_thread() { return PyInterpreterState_ThreadHead(PyInterpreterState_Get()); }

/// The call, and its frame. That is null for a thread that runs no Python.
std::pair<OpenCall, nb::object> call_of(PyThreadState* thread) {
  PyFrameObject* frame = PyThreadState_GetFrame(thread);
  return {{PyThreadState_GetID(thread), frame, frame != nullptr ? PyFrame_GetLasti(frame) : -1},
          nb::steal(reinterpret_cast<PyObject*>(frame))};
}

/// Pairs of a call and its frame.
nb::list open_calls() {
  const CollectorPause pause;
  nb::list calls;
  for (PyThreadState* thread = first_thread(); thread; thread = PyThreadState_Next(thread)) {
    if (thread == PyThreadState_Get()) continue;
    if (const auto [call, frame] = call_of(thread); frame.is_valid()) {
      calls.append(nb::make_tuple(call, frame));
    }
  }
  return calls;
}

}  // namespace

bool OpenCall::has_returned() const {
  const CollectorPause pause;
  for (PyThreadState* other = first_thread(); other; other = PyThreadState_Next(other)) {
    if (PyThreadState_GetID(other) != thread) continue;
    return other == PyThreadState_Get() || call_of(other).first != *this;
  }
  return true;
}

void bind_open_calls(nb::module_& module) {
  nb::class_<OpenCall>(module, "OpenCall").def("has_returned", &OpenCall::has_returned);
  module.def("open_calls", &open_calls);
}

}  // namespace treadle::python
