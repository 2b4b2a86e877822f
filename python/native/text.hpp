#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

namespace treadle::python {

/// A name in a file need not be UTF-8.
inline nanobind::object as_text(std::string_view words) {
  return nanobind::steal(PyUnicode_DecodeUTF8(words.data(), std::ssize(words), "backslashreplace"));
}

}  // namespace treadle::python
