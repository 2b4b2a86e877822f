// A call of every kind, each large enough to be shared among threads.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph_case.hpp"
#include "treadle/context.hpp"
#include "treadle/linear.hpp"
#include "treadle/model.hpp"

namespace treadle::test {

struct Job {
  std::string name;
  /// It looks its operator up in the cache each time, and allocates only within Treadle.
  std::function<void(const Context&)> run;
  std::vector<Tensor> results;

  void erase();
  /// All the results, end to end.
  Values values() const;
  /// Erases, runs, and returns the values.
  Values outcome(const Context& context = {});
};

/// It packs its weight, and runs forward.
Job linear_job(Random& random, const LinearSpec& spec, Index rows);
/// A run of a program that others may share.
Job program_job(const GraphCase& g, const graph::Program& program, Index batch);
/// A new session's call of a model that others may share. It is an `onnx::Recurrence`.
Job session_job(Random& random, const Model& model, Index rows);
/// Both passes of the operators that multiply by no weights.
std::vector<Job> operator_jobs(Random& random);
/// Both passes of each operator, each quantised form, a graph's compiling, and a file's loading.
std::vector<Job> every_job(Random& random);

/// Jobs with the values that they give on one thread.
class CheckedJobs {
 public:
  explicit CheckedJobs(std::vector<Job> jobs);
  void expect_same(const Context& context = {});

 private:
  std::vector<Job> jobs_;
  std::vector<Values> expected_;
};

}  // namespace treadle::test
