#include "runtime/kept_memory.hpp"

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "base/memory.hpp"
#include "platform/pages.hpp"

namespace treadle {
namespace {

/// A block that is large enough comes first, and then the closest in size. So small calls leave the
/// large blocks to large calls, and a block is regrown before another is added.
bool fits_better(Index block, Index other, Index wanted) {
  return block >= wanted ? other < wanted || block < other : block > other;
}

bool is_oversized(Index block, Index wanted) {
  return block > 32 * kib * kib && wanted < block / 16;
}

}  // namespace

struct KeptMemory::Block {
  /// Pages count only once they are touched, so a size is rounded up to spare many regrowths.
  explicit Block(Index least)
      : bytes(static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(least + least / 4 + 1)))),
        data(allocate_on_huge_pages(bytes + cache_line_bytes)) {}

  Index bytes;
  std::shared_ptr<std::byte> data;
};

void KeptMemory::Slot::clear() {
  bytes = 0;
  delete std::exchange(block, nullptr);
}

void KeptMemory::Slot::clear_unless_taken() {
  if (!take()) return;
  clear();
  leave();
}

KeptMemory::Loan::Loan(KeptMemory& owner, Index bytes)
    : owner_(owner), bytes_(larger(bytes, 1)), slot_(owner.take_best_fit(bytes_, own_)) {
  if (slot_.bytes >= bytes_) return;
  owner.learn_from_miss(bytes_);
  slot_.clear();
  try {
    slot_.block = new Block(bytes_);
  } catch (...) {
    slot_.leave();
    throw;
  }
  slot_.bytes = slot_.block->bytes;
}

KeptMemory::Loan::~Loan() {
  const Index now = ++owner_.loans_;
  if (!is_oversized(slot_.bytes, bytes_)) slot_.last_needed.store(now, std::memory_order_relaxed);
  slot_.leave();
  if (&slot_ == &own_) own_.clear();
  if (now % (patience / 8) == 0) owner_.free_unneeded(now);
}

std::span<std::byte> KeptMemory::Loan::memory() const {
  return {align_to_line(slot_.block->data.get()), static_cast<std::size_t>(slot_.block->bytes)};
}

KeptMemory::Slot& KeptMemory::take_best_fit(Index bytes, Slot& otherwise) {
  while (true) {
    // Of equals it takes the first, so that those beyond the calls' need go unused, and age.
    Slot* best = nullptr;
    for (Slot& slot : slots_) {
      if (slot.is_taken) continue;
      if (best == nullptr || fits_better(slot.bytes, best->bytes, bytes)) best = &slot;
      if (slot.last_needed == 0) break;  // It has never been used, so neither have the rest.
    }
    if (best == nullptr) return otherwise;
    if (best->take()) return *best;
  }
}

void KeptMemory::free_unneeded(Index now) {
  const auto is_filled = [](const Slot& slot) { return slot.bytes > 0; };
  const Index limit =
      larger(patience * std::ranges::count_if(slots_, is_filled), learned_patience_);
  for (Slot& slot : slots_) {
    if (!is_filled(slot) || slot.is_taken || now - slot.last_needed <= limit) continue;
    freed_bytes_ = slot.bytes.load();
    freed_last_needed_ = slot.last_needed.load();
    slot.clear_unless_taken();
  }
}

void KeptMemory::learn_from_miss(Index bytes) {
  if (bytes > freed_bytes_ || is_oversized(freed_bytes_, bytes)) return;
  const Index enough = 2 * (loans_ - freed_last_needed_);
  if (enough <= most_patience) learned_patience_ = larger(learned_patience_, enough);
}

void KeptMemory::release() {
  for (Slot& slot : slots_) slot.clear_unless_taken();
  learned_patience_ = 0;
  freed_bytes_ = 0;
}

Index KeptMemory::bytes() const {
  Index total = 0;
  for (const Slot& slot : slots_) total += slot.bytes;
  return total;
}

}  // namespace treadle
