#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "treadle/context.hpp"

namespace treadle {

/// The executor for builds without OpenMP, and for a forked child, where libgomp hangs.
/// The caller is worker 0, and waits only for the threads that joined in before it finished.
/// While one caller has the pool, another does its work alone.
class ThreadPool final : public Executor {
 public:
  /// Threads start when `run` first asks for them.
  explicit ThreadPool(int concurrency) : concurrency_(concurrency) {}
  ~ThreadPool() override;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int concurrency() const override { return concurrency_; }
  void run(int workers, Task task, void* state) override;

 private:
  void grow(int workers);
  void serve(int worker);

  int concurrency_;
  std::atomic<bool> taken_ = false;
  std::atomic<bool> stopping_ = false;
  /// One word, so that joining a job and closing it exclude each other: see thread_pool.cpp.
  std::atomic<std::uint32_t> gate_ = 0;
  Task task_ = nullptr;
  void* state_ = nullptr;
  int workers_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace treadle
