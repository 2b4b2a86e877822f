// The memory of a decoder's caches of keys and values. Each head has room for more positions, so
// that the present is the past with more written after it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "treadle/tensor.hpp"

namespace treadle {

/// The shape to allocate for a cache that has this one now.
Dims with_spare_positions(Dims shape);

/// Those of one model. It keeps none of them alive.
class Caches {
 public:
  /// Null unless the view starts a cache.
  std::shared_ptr<const void> memory_of(const ConstTensorView& view);

  /// Gives `present` data and strides, and returns the memory. That is the past's own if the past
  /// ends where it is filled. Otherwise another present has taken the room, and the past is copied.
  std::shared_ptr<const void> grow(const ConstTensorView& past, TensorView& present);

 private:
  struct Memory;

  std::shared_ptr<Memory> find(const void* data);

  std::mutex mutex_;
  std::map<const void*, std::weak_ptr<Memory>> by_address_;
  std::size_t swept_count_ = 0;
};

}  // namespace treadle
