// Scratch that outlives a call, for callers that have none of their own. Fresh pages cost a fault
// each, which for a whole model's intermediates is several percent of its time.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <span>

#include "treadle/tensor.hpp"

namespace treadle {

/// A few blocks, each lent to one call at a time. A block that no call has needed for a while is
/// freed, so that neither a huge call nor a crowd of calls keeps its memory for good. There is no
/// lock, so a fork cannot leave one held.
class KeptMemory {
  struct Block;

  /// Whoever takes it may touch its block. The numbers are for the others to choose by.
  struct Slot {
    bool take() { return !is_taken.exchange(true, std::memory_order_acquire); }
    void leave() { is_taken.store(false, std::memory_order_release); }
    void clear();
    void clear_unless_taken();

    std::atomic<bool> is_taken;
    std::atomic<Index> bytes;
    std::atomic<Index> last_needed;  ///< As a count of loans.
    Block* block = nullptr;  ///< Not freed at exit, when a host's thread may still be in a call.
  };

 public:
  /// A block goes after this many loans that did not need it, for each block that is kept. The more
  /// callers there are, the more loans pass before all are busy at once.
  static constexpr Index patience = 256;
  /// If a block is missed after it has gone, later ones stay longer, but never past this many
  /// loans.
  static constexpr Index most_patience = 16'384;

  /// At least the bytes that were asked for, on a cache line, of any content.
  class Loan {
   public:
    Loan(KeptMemory& owner, Index bytes);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    std::span<std::byte> memory() const;

   private:
    KeptMemory& owner_;
    Index bytes_;
    Slot own_;  ///< In case all of the owner's are taken.
    Slot& slot_;
  };

  /// Frees the blocks that are not on loan.
  void release();

  /// Of all blocks, on loan or not.
  Index bytes() const;

 private:
  Slot& take_best_fit(Index bytes, Slot& otherwise);
  void free_unneeded(Index now);
  void learn_from_miss(Index bytes);

  std::atomic<Index> loans_;
  std::atomic<Index> learned_patience_;
  // Of the block that last went unneeded. A race between the two only misjudges the patience.
  std::atomic<Index> freed_bytes_;
  std::atomic<Index> freed_last_needed_;
  std::array<Slot, 64> slots_;
};

}  // namespace treadle
