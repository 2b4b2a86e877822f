#include "platform/pages.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <new>

namespace treadle {
namespace {

constexpr Index huge_page_bytes = 2048 * kib;

Index bytes_to_huge_page(const void* address) {
  return static_cast<Index>(-reinterpret_cast<std::uintptr_t>(address) % huge_page_bytes);
}

}  // namespace

std::shared_ptr<std::byte> allocate_on_huge_pages(Index bytes) {
  if (bytes < huge_page_bytes) {
    return {new std::byte[bytes], [](const std::byte* block) { delete[] block; }};
  }
  // The slack for alignment is never touched, so it takes no memory.
  const Index mapped_bytes = bytes + huge_page_bytes;
  void* mapping =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  std::byte* block = static_cast<std::byte*>(mapping) + bytes_to_huge_page(mapping);
  advise_huge_pages({block, block + bytes});
  return {block, [=](std::byte*) { munmap(mapping, mapped_bytes); }};
}

void advise_huge_pages(std::span<std::byte> memory) {
  const Index skipped = bytes_to_huge_page(memory.data());
  const Index bytes = std::ssize(memory) - skipped;
  if (bytes < huge_page_bytes) return;
  madvise(memory.data() + skipped, round_down(bytes, huge_page_bytes), MADV_HUGEPAGE);
}

}  // namespace treadle
