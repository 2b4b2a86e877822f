// Threads and memory come with each call, so that an operator holds neither and can be shared.
#pragma once

#include <cstddef>
#include <span>

#include "treadle/api.h"

namespace treadle {

/// The host's threads. Treadle calls `run` at most once per operator call.
class TREADLE_API Executor {
 public:
  using Task = void (*)(void* state, int worker);

  virtual ~Executor();

  /// How many workers it can run at once: 1 or more. Treadle uses at most 256.
  virtual int concurrency() const = 0;

  /// Calls `task(state, worker)` for one or more distinct workers in [0, workers), and returns when
  /// those calls have. They need not run together: any one of them can finish all the work.
  /// `task` does not throw.
  virtual void run(int workers, Task task, void* state) = 0;
};

struct Context {
  /// Null selects OpenMP, or Treadle's own pool in a forked child and in a build without OpenMP.
  Executor* executor = nullptr;
  /// At least the operator's `scratch_bytes`, of any alignment and content; the call then allocates
  /// nothing. If it is empty, the call allocates what it needs.
  std::span<std::byte> scratch = {};
  /// The most threads to use. With no executor, it replaces OpenMP's count, even if larger.
  /// 0 means all of the executor's.
  int threads = 0;
};

/// The most workers that a call with this context uses: the count to give to `scratch_bytes`.
TREADLE_API int worker_count(const Context& context = {});

}  // namespace treadle
