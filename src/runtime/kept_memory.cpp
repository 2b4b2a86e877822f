#include "runtime/kept_memory.hpp"

#include <bit>

#include "base/memory.hpp"

namespace treadle {

struct KeptMemory::Block {
  /// Pages count only once they are touched, so a size is rounded up to spare many regrowths.
  explicit Block(Index least)
      : bytes(static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(least + least / 4 + 1)))),
        data(allocate_on_huge_pages(bytes + cache_line_bytes)) {}

  Index bytes;
  std::shared_ptr<std::byte> data;
  int small_loans = 0;  ///< In a row.
};

KeptMemory::Loan::Loan(KeptMemory& owner, Index bytes) : owner_(owner) {
  for (std::atomic<Block*>& spare : owner.spare_) {
    if (spare.load(std::memory_order_relaxed) != nullptr) block_.reset(spare.exchange(nullptr));
    if (block_) break;
  }
  if (block_) {
    // So that one huge call does not keep its memory for good.
    constexpr int patience = 256;
    const bool is_small = bytes < block_->bytes / 16 && block_->bytes > 32 * kib * kib;
    block_->small_loans = is_small ? block_->small_loans + 1 : 0;
    if (block_->bytes < bytes || block_->small_loans > patience) block_.reset();
  }
  if (!block_) block_ = std::make_unique<Block>(bytes);
}

KeptMemory::Loan::~Loan() {
  Block* block = block_.release();
  for (std::atomic<Block*>& spare : owner_.spare_) {
    Block* empty = nullptr;
    if (spare.compare_exchange_strong(empty, block)) return;
  }
  block_.reset(block);
}

std::span<std::byte> KeptMemory::Loan::memory() const {
  return {align_to_line(block_->data.get()), static_cast<std::size_t>(block_->bytes)};
}

void KeptMemory::release() {
  for (std::atomic<Block*>& spare : spare_) delete spare.exchange(nullptr);
}

}  // namespace treadle
