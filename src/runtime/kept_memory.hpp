// Scratch that outlives a call, for callers that have none of their own. Fresh pages cost a fault
// each, which for a whole model's intermediates is several percent of its time.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

#include "treadle/tensor.hpp"

namespace treadle {

/// A few blocks, each lent to one call at a time. It has no lock, so a fork cannot leave one held.
class KeptMemory {
  struct Block;

 public:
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
    std::unique_ptr<Block> block_;
  };

  /// Frees the blocks that are not on loan.
  void release();

 private:
  std::array<std::atomic<Block*>, 64> spare_{};
};

}  // namespace treadle
