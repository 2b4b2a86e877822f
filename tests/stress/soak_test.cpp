// An hour's worth of a service's calls, at a hundred a second and with no pause between them.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "jobs.hpp"
#include "onnx_writer.hpp"
#include "support/suite.hpp"

namespace treadle::test {
namespace {

constexpr Index calls_a_minute = 100 * 60;

Index resident_bytes() {
  Index mapped = 0;
  Index resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

TEST(Soak, MemoryIsFlatAfterTheFirstMinutes) {
  constexpr Index width = 64;
  constexpr Index most_rows = 300;
  Random random(1);
  const Model model = onnx::loaded(onnx::Recurrence(width).file);
  const std::vector<float> state(most_rows * width, 1);
  const onnx::Integers ids(most_rows);
  const std::vector<Job> jobs = every_job(random);
  Session session(model);
  const auto run_minutes = [&](Index minutes) {
    for (Index call = 0; call < minutes * calls_a_minute; ++call) {
      const Index rows = random.between(0, most_rows);
      session.run({{state.data(), {rows, width}}, {ids.data(), {rows}}});
      if (call % 10 == 0) jobs[call / 10 % jobs.size()].run({});
      if (call % 100 == 0) session = Session(model);
    }
    return resident_bytes();
  };
  const Index warm = run_minutes(5);
  EXPECT_GT(warm, 0);
  // One allocation that each call leaked would come to 10 MiB.
  EXPECT_LT(run_minutes(55) - warm, 2 << 20);
}

}  // namespace
}  // namespace treadle::test
