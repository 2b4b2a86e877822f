#include "model/caches.hpp"

#include <vector>

#include "base/checks.hpp"
#include "base/memory.hpp"
#include "graph/strides.hpp"

namespace treadle {

Dims with_spare_positions(Dims shape) {
  constexpr Index least_spare = 64;
  shape[2] += shape[2] / 4 + least_spare;
  return shape;
}

struct Caches::Memory {
  std::vector<std::byte> bytes;
  TensorView filled;
  Index capacity;
};

std::shared_ptr<Caches::Memory> Caches::find(const void* data) {
  const auto found = by_address_.find(data);
  return found == by_address_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<const void> Caches::memory_of(const ConstTensorView& view) {
  const std::scoped_lock lock(mutex_);
  return find(view.data);
}

std::shared_ptr<const void> Caches::grow(const ConstTensorView& past, TensorView& present) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Memory> memory = find(past.data);
  if (!memory || memory->capacity < present.shape[2] || memory->filled.type != present.type ||
      memory->filled.shape != past.shape ||
      !graph::are_equivalent(past.shape, past.strides, memory->filled.strides)) {
    const Dims room = with_spare_positions(present.shape);
    memory = std::make_shared<Memory>();
    memory->bytes.resize(checked_elements("a cache", room) * element_bytes(present.type) +
                         cache_line_bytes);
    memory->filled = {align_to_line(memory->bytes.data()), present.type, {}, dense_strides(room)};
    memory->capacity = room[2];
    if (by_address_.size() > 2 * swept_count_) {
      std::erase_if(by_address_, [](const auto& entry) { return entry.second.expired(); });
      swept_count_ = by_address_.size();
    }
    by_address_[memory->filled.data] = memory;
  }
  memory->filled.shape = present.shape;
  present = memory->filled;
  return memory;
}

}  // namespace treadle
