// What the operating system tells of this process and its threads.
#pragma once

#include <cstdint>

namespace treadle {

/// How many CPUs the calling thread may run on.
int allowed_cpus();

bool is_main_thread();

/// Functions that run around every later `fork`.
struct ForkHandlers {
  void (*before)() = nullptr;
  void (*in_parent)() = nullptr;
  void (*in_child)() = nullptr;
};

void on_fork(const ForkHandlers& handlers);

/// A monotonic clock that ticks every few milliseconds, and is cheaper than `steady_clock`.
std::int64_t coarse_nanoseconds();

}  // namespace treadle
