#include "runtime/thread_pool.hpp"

#include <exception>

#include "runtime/spin.hpp"

namespace treadle {
namespace {

// The gate, from its low bits up: how many threads are in the job, whether it is open, its number.
constexpr std::uint32_t inside_mask = 0x3ff;
constexpr std::uint32_t open_bit = 0x400;
constexpr std::uint32_t next_job = 0x800;

}  // namespace

ThreadPool::~ThreadPool() {
  stopping_ = true;
  gate_ += next_job;
  gate_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run(int workers, Task task, void* state) {
  if (workers <= 1 || taken_.exchange(true)) {
    task(state, 0);
    return;
  }
  grow(workers);
  task_ = task;
  state_ = state;
  workers_ = workers;
  gate_ += next_job + open_bit;
  gate_.notify_all();
  task(state, 0);
  gate_ -= open_bit;
  wait_until([&] { return (gate_ & inside_mask) == 0; });
  taken_ = false;
}

void ThreadPool::grow(int workers) {
  try {
    for (int worker = static_cast<int>(threads_.size()) + 1; worker < workers; ++worker) {
      threads_.emplace_back([this, worker] { serve(worker); });
    }
  } catch (const std::exception&) {
    return;  // The threads that did start do all the work.
  }
}

void ThreadPool::serve(int worker) {
  std::uint32_t last_job = 0;
  while (true) {
    std::uint32_t gate = gate_;
    if (stopping_) return;
    if ((gate & open_bit) == 0 || gate / next_job == last_job) {
      if (!spin_briefly([&] { return gate_ != gate; })) gate_.wait(gate);
    } else if (gate_.compare_exchange_weak(gate, gate + 1)) {
      last_job = gate / next_job;
      if (worker < workers_) task_(state_, worker);
      --gate_;
    }
  }
}

}  // namespace treadle
