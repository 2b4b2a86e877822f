#include "base/memory.hpp"

#include <sys/mman.h>

#include <new>

namespace treadle {

std::shared_ptr<std::byte> allocate_on_huge_pages(Index bytes) {
  constexpr Index huge_page = 2048 * kib;
  if (bytes < huge_page) {
    return {new std::byte[bytes], [](const std::byte* block) { delete[] block; }};
  }
  // The slack for alignment is never touched, so it takes no memory. Nor does the advice cover the
  // last, partial huge page.
  const Index mapped_bytes = bytes + huge_page;
  void* mapping =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  std::byte* block = static_cast<std::byte*>(mapping) +
                     (-reinterpret_cast<std::uintptr_t>(mapping) & (huge_page - 1));
  madvise(block, round_down(bytes, huge_page), MADV_HUGEPAGE);
  return {block, [=](std::byte*) { munmap(mapping, mapped_bytes); }};
}

}  // namespace treadle
