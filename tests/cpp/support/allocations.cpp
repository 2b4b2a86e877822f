// Replaces the global allocation functions with ones that count. A sanitizer brings its own copy of
// every form, so the array and nothrow forms cannot be left to forward here by themselves.
#include "support/allocations.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

using std::align_val_t;
using std::nothrow_t;
using std::size_t;

std::atomic<std::uint64_t> count;

void* try_allocate(size_t size, align_val_t alignment = {}) {
  count.fetch_add(1, std::memory_order_relaxed);
  const auto refuses = treadle::test::refuses_allocation.load(std::memory_order_relaxed);
  if (refuses != nullptr && refuses()) return nullptr;
  if (size > treadle::test::largest_allocation.load(std::memory_order_relaxed)) return nullptr;
  const size_t boundary = std::max(static_cast<size_t>(alignment), alignof(std::max_align_t));
  void* memory = nullptr;
  return posix_memalign(&memory, boundary, size) == 0 ? memory : nullptr;
}

void* allocate(size_t size, align_val_t alignment = {}) {
  if (void* memory = try_allocate(size, alignment)) return memory;
  throw std::bad_alloc();
}

}  // namespace

std::uint64_t treadle::test::allocation_count() { return count.load(); }

void* operator new(size_t size) { return allocate(size); }
void* operator new[](size_t size) { return allocate(size); }
void* operator new(size_t size, align_val_t alignment) { return allocate(size, alignment); }
void* operator new[](size_t size, align_val_t alignment) { return allocate(size, alignment); }
void* operator new(size_t size, const nothrow_t&) noexcept { return try_allocate(size); }
void* operator new[](size_t size, const nothrow_t&) noexcept { return try_allocate(size); }

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory, align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t, align_val_t) noexcept { std::free(memory); }
