// Where exceptions end: each becomes a status, and a message for the calling thread.
#pragma once

#include <string_view>

#include "base/fail.hpp"
#include "treadle/treadle.h"

namespace treadle::capi {

/// Call it only while an exception is being handled.
treadle_status record_exception() noexcept;

template <class Body>
treadle_status guarded(const Body& body) noexcept {
  try {
    body();
    return TREADLE_OK;
  } catch (...) {
    return record_exception();
  }
}

template <class T>
T& required(std::string_view name, T* pointer) {
  if (pointer == nullptr) fail(name, " is NULL, expected a pointer");
  return *pointer;
}

/// Sets `*handle` to a new operator of the spec that `read_spec` returns, or to null.
template <class Handle, class ReadSpec>
treadle_status create(std::string_view name, Handle** handle, const ReadSpec& read_spec) noexcept {
  return guarded([&] {
    required(name, handle) = nullptr;
    *handle = new Handle(read_spec());
  });
}

}  // namespace treadle::capi
