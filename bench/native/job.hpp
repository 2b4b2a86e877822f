// A job is a call with all its set-up done. The harness times a loop of such calls from Python,
// so that its own cost falls once on the loop and not on each call.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <utility>

#define BENCH_API extern "C" __attribute__((visibility("default")))

namespace bench {

class Job {
 public:
  virtual ~Job() = default;
  virtual void run(std::int64_t /*calls*/) {}
  /// Copies the results that it keeps in layouts of its own into the harness's tensors.
  virtual void deliver() {}

  /// Why the job cannot run, or else empty.
  std::string error;
  /// The implementation, in its library's own words.
  std::string detail;
};

/// No exception may reach ctypes, so a failure becomes a job that holds the reason.
template <class Concrete, class... Arguments>
Job* make_job(Arguments&&... arguments) {
  try {
    return new Concrete(std::forward<Arguments>(arguments)...);
  } catch (const std::exception& failure) {
    auto* job = new Job;
    job->error = failure.what();
    return job;
  }
}

}  // namespace bench
