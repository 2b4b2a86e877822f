// Only the Python extension uses this, so the library itself needs no dynamic loader.
#pragma once

#include <dlfcn.h>

namespace treadle {

/// A shared library that the process has loaded already. It stays loaded from here on.
class LoadedLibrary {
 public:
  explicit LoadedLibrary(const char* path) : handle_(dlopen(path, RTLD_LAZY | RTLD_NOLOAD)) {}

  /// Returns whether the library is loaded, and has that function.
  template <class Function>
  bool find(Function*& function, const char* name) const {
    function = handle_ != nullptr ? reinterpret_cast<Function*>(dlsym(handle_, name)) : nullptr;
    return function != nullptr;
  }

 private:
  void* handle_;
};

}  // namespace treadle
