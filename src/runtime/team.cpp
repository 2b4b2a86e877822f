#include "runtime/team.hpp"

#include <memory>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "platform/float_mode.hpp"
#include "platform/pages.hpp"
#include "runtime/cpu.hpp"
#include "runtime/executor.hpp"

namespace treadle {
namespace {

class BorrowedThread {
 public:
  explicit BorrowedThread(const KernelTable& kernels) : kernels_(kernels) {
    if (kernels_.save_thread != nullptr) kernels_.save_thread(state_);
  }
  ~BorrowedThread() {
    if (kernels_.restore_thread != nullptr) kernels_.restore_thread(state_);
  }
  BorrowedThread(const BorrowedThread&) = delete;
  BorrowedThread& operator=(const BorrowedThread&) = delete;

 private:
  ThreadState state_;
  const KernelTable& kernels_;
};

struct Team {
  Worker::Counter done;
  const KernelTable& kernels;
  const TeamNeeds& needs;
  TeamFunction function;
  const void* state;
  std::byte* scratch;
  std::span<Worker::Counter> cursors;
  FloatMode float_mode;

  void work(int index) {
    std::byte* own = scratch + needs.shared_bytes + index * needs.worker_bytes;
    Worker worker(index, cursors, &done, scratch, own);
    const BorrowedThread thread(kernels);
    function(state, worker);
  }
};

void run_forked(const Context& context, Team& team) {
  // Raw storage, so that a small team does not pay to construct every counter.
  alignas(Worker::Counter) std::byte storage[max_workers * sizeof(Worker::Counter)];
  auto* cursors = reinterpret_cast<Worker::Counter*>(storage);
  std::uninitialized_value_construct_n(cursors, team.needs.workers);
  team.cursors = std::span(cursors, team.needs.workers);
  team.float_mode = current_float_mode();
  const auto task = [](void* state, int index) {
    Team& joined = *static_cast<Team*>(state);
    const AdoptedFloatMode mode(joined.float_mode);
    joined.work(index);
  };
  fork_workers(context, team.needs.workers, task, &team);
  team.cursors = {};
}

}  // namespace

void run_team(const Context& context, const TeamNeeds& needs, TeamFunction function,
              const void* state) {
  std::unique_ptr<std::byte[]> allocated;
  std::shared_ptr<std::byte> mapped;
  std::byte* scratch = context.scratch.data();
  if (needs.shared_bytes + needs.worker_bytes > 0) {
    // From this size on, glibc maps fresh pages for each call, rather than reuse the last call's.
    constexpr Index always_mapped = 32 * kib * kib;
    if (context.scratch.empty() && needs.scratch_bytes() >= always_mapped) {
      mapped = allocate_on_huge_pages(needs.scratch_bytes());
      scratch = mapped.get();
    } else if (context.scratch.empty()) {
      allocated = std::make_unique_for_overwrite<std::byte[]>(needs.scratch_bytes());
      scratch = allocated.get();
    } else if (std::ssize(context.scratch) < needs.scratch_bytes()) {
      fail("scratch has ", context.scratch.size(), " bytes, expected at least ",
           needs.scratch_bytes());
    }
    scratch = align_to_line(scratch);
  }
  Team team{{}, active_kernels(), needs, function, state, scratch, {}, 0};
  if (needs.workers == 1) {
    team.work(0);
  } else {
    run_forked(context, team);
  }
}

}  // namespace treadle
