// Lets the caller stop a long run between its steps.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <thread>

#include "platform/process.hpp"

namespace treadle::graph {

struct Interruption {
  /// Throws to stop the run. It is called on the caller's thread, while the other workers go on.
  std::function<void()> check = {};
  /// From the start to the first check, and between checks. So a short run makes none.
  std::chrono::milliseconds interval{50};
};

/// Makes the checks of one run, and carries an exception out of the team, which must not throw.
class InterruptionPoller {
 public:
  explicit InterruptionPoller(const Interruption& interruption) : interruption_(interruption) {}

  /// For any worker. Only the thread that made the poller gets true.
  bool should_stop() {
    if (!interruption_.check || std::this_thread::get_id() != caller_) return false;
    if (now() - last_check_ < interruption_.interval) return false;
    try {
      interruption_.check();
    } catch (...) {
      exception_ = std::current_exception();
    }
    last_check_ = now();
    return exception_ != nullptr;
  }

  void rethrow_if_stopped() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  static std::chrono::nanoseconds now() { return std::chrono::nanoseconds(coarse_nanoseconds()); }

  const Interruption& interruption_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::nanoseconds last_check_ = now();
  std::exception_ptr exception_;
};

}  // namespace treadle::graph
