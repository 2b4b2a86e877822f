#pragma once

#include "treadle/context.hpp"

namespace treadle {

inline constexpr int max_workers = 256;

/// The CPUs of the process's affinity, or its container's quota if that is less. It reads files.
int usable_cpus();

/// Runs `task` on up to `workers` of the context's threads: the one fork of a call.
void fork_workers(const Context& context, int workers, Executor::Task task, void* state);

/// Ends this thread's OpenMP team, which its next parallel region starts anew.
void stop_openmp_threads();

}  // namespace treadle
