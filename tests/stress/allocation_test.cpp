// Each allocation of a call fails in turn. LeakSanitizer reports what `new` leaks, and mappings are
// counted here.
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <new>

#include "capi_case.hpp"
#include "jobs.hpp"
#include "rnn_case.hpp"
#include "runtime/team.hpp"
#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/executors.hpp"
#include "support/suite.hpp"
#include "treadle/runtime.hpp"

namespace treadle::test {
namespace {

Range refused_numbers;
Index next_number = 0;
Index refused_mappings = 0;
std::atomic<Index> mapped_bytes = 0;

bool refuses_next() {
  const Index number = next_number++;
  return number >= refused_numbers.begin && number < refused_numbers.end;
}

}  // namespace

// The linker's --wrap sends this program's calls here.
extern "C" decltype(mmap) __real_mmap;
extern "C" decltype(munmap) __real_munmap;

extern "C" void* __wrap_mmap(void* address, std::size_t bytes, int protection, int flags, int file,
                             off_t offset) {
  if (refuses_allocation != nullptr && refuses_next()) {
    ++refused_mappings;
    return MAP_FAILED;
  }
  mapped_bytes += static_cast<Index>(bytes);
  return __real_mmap(address, bytes, protection, flags, file, offset);
}

extern "C" int __wrap_munmap(void* address, std::size_t bytes) {
  mapped_bytes -= static_cast<Index>(bytes);
  return __real_munmap(address, bytes);
}

namespace {

void forget_everything() {
  clear_cache();
  graph::release_kept_memory();
}

/// Returns whether the job threw `bad_alloc`, with the allocations of these numbers refused.
bool runs_out(const Job& job, const Context& context, Range numbers) {
  refused_numbers = numbers;
  next_number = 0;
  refuses_allocation = refuses_next;
  try {
    job.run(context);
  } catch (const std::bad_alloc&) {
    refuses_allocation = nullptr;
    return true;
  } catch (...) {
    refuses_allocation = nullptr;
    throw;
  }
  refuses_allocation = nullptr;
  return false;
}

void fail_each_allocation(Job job) {
  TestExecutor executor(3, Schedule::in_turn);
  const Context context{.executor = &executor};
  const Values expected = job.outcome(context);
  forget_everything();
  const Index mapped_before = mapped_bytes;
  ASSERT_FALSE(runs_out(job, context, {0, 0}));
  const Index count = next_number;
  // These two have no entry in the cache, and may need no scratch.
  if (job.name != "elementwise" && job.name != "softmax") {
    EXPECT_GT(count, 0) << job.name;
  }
  for (Index number = 0; number < count && !testing::Test::HasFailure(); ++number) {
    SCOPED_TRACE(job.name + ", allocation " + std::to_string(number));
    // That one alone, and then all from that one on, which denies memory to the clean-up too.
    for (const Index end : {number + 1, 2 * count}) {
      forget_everything();
      job.erase();
      if (runs_out(job, context, {number, end})) {
        EXPECT_TRUE(std::ranges::all_of(job.results, &Tensor::untouched));
        if (end > count) continue;
        job.run(context);
      }
      EXPECT_TRUE(same_bits(job.values(), expected));
    }
  }
  forget_everything();
  EXPECT_EQ(mapped_bytes, mapped_before) << job.name;
  std::cout << job.name << ": " << count << " allocations failed in turn.\n";
}

TEST(OutOfMemory, InEveryOperator) {
  for_each_seed(1, [](Random& random) {
    for (const Job& job : every_job(random)) fail_each_allocation(job);
  });
}

TEST(OutOfMemory, InMappingsOfWeightsArenasAndScratch) {
  const auto expect_refused_mapping = [](const Job& job) {
    refused_mappings = 0;
    fail_each_allocation(job);
    EXPECT_GT(refused_mappings, 0) << job.name;
  };
  Random random(1);
  expect_refused_mapping(linear_job(random, {1024, 600}, 1));

  GraphCase g(random);
  g.output(g.linear(g.linear(g.input({-1, 1}), 1024), 1));
  expect_refused_mapping(program_job(g, graph::Program(g.graph), 600));

  const auto with_much_scratch = [](const Context& context) {
    run_team(context, {.shared_bytes = 64 * kib * kib}, [](Worker&) {});
  };
  expect_refused_mapping({"scratch", with_much_scratch, {}});
}

TEST(OutOfMemory, IsAStatusInC) {
  Random random(1);
  // Its list of weights is too long to translate on the stack.
  const RnnCase layer(random, {Cell::gru, 3, 4, 0, 17}, {2, 2});
  CTensors c;
  std::vector<treadle_rnn_weights> weights;
  weights.reserve(layer.weights.size());
  for (const auto& parts : layer.weights) {
    weights.push_back({sizeof(treadle_rnn_weights), c(parts[0]), c(parts[1])});
  }
  const treadle_rnn_spec spec{sizeof spec, TREADLE_CELL_GRU, 3, 4, 0, 17};
  const treadle_rnn_forward_args args{.struct_size = sizeof args,
                                      .input = c(layer.inputs[0]),
                                      .output = c(layer.outputs[0]),
                                      .weights = weights.data(),
                                      .weights_count = weights.size()};
  const auto run = [&](const Context&) {
    treadle_rnn* rnn = nullptr;
    treadle_status status = treadle_rnn_create(&spec, &rnn);
    if (status == TREADLE_OK) status = treadle_rnn_forward(rnn, &args, nullptr);
    treadle_rnn_destroy(rnn);
    if (status == TREADLE_OUT_OF_MEMORY) throw std::bad_alloc();
  };
  fail_each_allocation({"rnn in C", run, {layer.outputs[0]}});
}

}  // namespace
}  // namespace treadle::test
