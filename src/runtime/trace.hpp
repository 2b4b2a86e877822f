#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "base/fail.hpp"

namespace treadle {

/// It starts as true if TREADLE_VERBOSE is set and not 0.
std::atomic<bool>& is_verbose();

/// Times a call, and prints a line about it on stderr if `is_verbose`.
class Trace {
 public:
  Trace();

  /// The parts are turned into text only if they will be printed.
  template <class... Parts>
  void finish(std::string_view call, const Parts&... details) const {
    if (enabled_) print(call, join(details...));
  }

 private:
  void print(std::string_view call, const std::string& details) const;

  bool enabled_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace treadle
