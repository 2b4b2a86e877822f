#include "platform/process.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace treadle {

int allowed_cpus() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }

void on_fork(const ForkHandlers& handlers) {
  pthread_atfork(handlers.before, handlers.in_parent, handlers.in_child);
}

std::int64_t coarse_nanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

}  // namespace treadle
