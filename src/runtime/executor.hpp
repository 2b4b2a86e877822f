#pragma once

#include "treadle/context.hpp"

namespace treadle {

inline constexpr int max_workers = 256;

/// Runs `task` on up to `workers` of the context's threads: the one fork of a call.
void fork_workers(const Context& context, int workers, Executor::Task task, void* state);

/// Ends this thread's OpenMP team, which its next parallel region starts anew.
void stop_openmp_threads();

}  // namespace treadle
