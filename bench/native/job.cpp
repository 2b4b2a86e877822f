#include "job.hpp"

#include <omp.h>

#include <cstdint>
#include <exception>
#include <string>

#include "treadle/runtime.hpp"

BENCH_API const char* bench_isa() {
  static const std::string name(treadle::isa());
  return name.c_str();
}

BENCH_API void bench_set_threads(int threads) { omp_set_num_threads(threads); }

BENCH_API const char* bench_job_error(const bench::Job* job) { return job->error.c_str(); }

BENCH_API const char* bench_job_detail(const bench::Job* job) { return job->detail.c_str(); }

BENCH_API bool bench_job_run(bench::Job* job, std::int64_t calls) {
  try {
    job->run(calls);
  } catch (const std::exception& failure) {
    job->error = failure.what();
  }
  return job->error.empty();
}

BENCH_API void bench_job_deliver(bench::Job* job) { job->deliver(); }

BENCH_API void bench_job_free(const bench::Job* job) { delete job; }
