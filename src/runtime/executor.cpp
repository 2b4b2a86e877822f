#include "runtime/executor.hpp"

#include <algorithm>
#include <atomic>
#include <memory>

#include "base/checks.hpp"
#include "platform/cpu_quota.hpp"
#include "platform/process.hpp"
#include "runtime/thread_pool.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace treadle {
namespace {

// Never destroyed, since a host's thread may be in a call while the process exits.
constinit std::atomic<ThreadPool*> own_pool = nullptr;
constinit std::atomic<bool> is_forked_child = false;

// A child has none of its parent's threads.
[[gnu::constructor]] void watch_forks() {
  on_fork({.in_child = [] {
    is_forked_child = true;
    own_pool = nullptr;
  }});
}

ThreadPool& pool() {
  if (ThreadPool* existing = own_pool) return *existing;
  auto made = std::make_unique<ThreadPool>(allowed_cpus());
  ThreadPool* existing = nullptr;
  return own_pool.compare_exchange_strong(existing, made.get()) ? *made.release() : *existing;
}

int default_concurrency() {
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  return pool().concurrency();
#endif
}

#ifdef _OPENMP
/// Out of line, since clang starts OpenMP's runtime, which allocates, on entry to the function that
/// holds a parallel region.
[[gnu::noinline]] void fork_openmp(const Context& context, int workers, Executor::Task task,
                                   void* state) {
  // The full team, whatever the work needs: libgomp respawns threads when the size changes.
#pragma omp parallel num_threads(context.threads == 0 ? omp_get_max_threads() \
                                                      : worker_count(context))
  if (const int worker = omp_get_thread_num(); worker < workers) task(state, worker);
}
#endif

}  // namespace

Executor::~Executor() = default;

int worker_count(const Context& context) {
  if (context.threads < 0) fail("threads is ", context.threads, ", expected 0 or more");
  const int cap = context.threads == 0 ? max_workers : std::min(context.threads, max_workers);
  if (context.executor == nullptr) {
    return context.threads == 0 ? std::min(default_concurrency(), cap) : cap;
  }
  const int concurrency = context.executor->concurrency();
  check_size("the executor's concurrency", concurrency, 1);
  return std::min(concurrency, cap);
}

int usable_cpus() {
#ifdef _OPENMP
  // Under OMP_PROC_BIND, the calling thread's own affinity is one core.
  const int allowed = omp_get_num_procs();
#else
  const int allowed = allowed_cpus();
#endif
  return std::min(allowed, cpu_quota().value_or(allowed));
}

void stop_openmp_threads() {
#ifdef _OPENMP
  omp_pause_resource_all(omp_pause_soft);
#endif
}

void fork_workers(const Context& context, int workers, Executor::Task task, void* state) {
  if (context.executor != nullptr) {
    context.executor->run(workers, task, state);
    return;
  }
#ifdef _OPENMP
  if (!is_forked_child) {
    fork_openmp(context, workers, task, state);
    return;
  }
#endif
  pool().run(workers, task, state);
}

}  // namespace treadle
