// A host that has its own thread pool lends it to Treadle, which then starts no thread of its own.
#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <latch>
#include <mutex>
#include <queue>
#include <thread>
#include <vector>

#include <treadle/treadle.hpp>

/// The host's pool, which knows nothing of Treadle.
class Pool {
 public:
  explicit Pool(int size) {
    for (int i = 0; i < size; ++i) {
      threads_.emplace_back([this](const std::stop_token& stop) {
        while (const auto job = next_job(stop)) job();
      });
    }
  }

  int size() const { return static_cast<int>(threads_.size()); }
  int submitted() const { return submitted_; }

  void submit(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    jobs_.push(std::move(job));
    ++submitted_;
    waiting_.notify_one();
  }

 private:
  std::function<void()> next_job(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!waiting_.wait(lock, stop, [this] { return !jobs_.empty(); })) return nullptr;
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop();
    return job;
  }

  std::mutex mutex_;
  std::condition_variable_any waiting_;
  std::queue<std::function<void()>> jobs_;
  int submitted_ = 0;
  std::vector<std::jthread> threads_;
};

/// All that Treadle needs. The calling thread works too, as worker 0.
class PoolExecutor : public treadle::Executor {
 public:
  explicit PoolExecutor(Pool& pool) : pool_(pool) {}

  int concurrency() const override { return pool_.size() + 1; }

  void run(int workers, Task task, void* state) override {
    std::latch done(workers - 1);
    for (int worker = 1; worker < workers; ++worker) {
      pool_.submit([&, worker] {
        task(state, worker);
        done.count_down();
      });
    }
    task(state, 0);
    done.wait();
  }

 private:
  Pool& pool_;
};

int main() {
  Pool pool(3);
  PoolExecutor executor(pool);
  const treadle::Context context{.executor = &executor};

  constexpr treadle::Index channels = 32;
  constexpr treadle::Index side = 64;
  const treadle::Conv conv({.in_channels = channels, .out_channels = channels, .kernel = {5, 5}});
  const treadle::Dims shape = {1, channels, side, side};
  const std::vector<float> weight(channels * channels * 5 * 5, 0.5F);
  const std::vector<float> input(channels * side * side, 2.0F);
  std::vector<float> output(channels * (side - 4) * (side - 4));

  const auto packed = conv.pack({weight.data(), {channels, channels, 5, 5}}, {}, context);
  conv.forward({input.data(), shape}, packed, {output.data(), conv.output_shape(shape)}, context);

  const bool right = std::ranges::count(output, channels * 5 * 5) == std::ssize(output);
  std::printf("The host's pool ran %d jobs: %s\n", pool.submitted(), right ? "right" : "wrong");
  return right && pool.submitted() > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
