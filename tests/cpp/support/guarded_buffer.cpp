#include "support/guarded_buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

namespace treadle::test {

GuardedBuffer::GuardedBuffer(std::size_t size, Edge edge) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (size + page - 1) / page * page;
  const std::size_t total = usable + 2 * page;
  void* start = mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  mapping_ = std::shared_ptr<void>(start, [total](void* address) { munmap(address, total); });
  madvise(start, total, MADV_NOHUGEPAGE);  // Or each element of a sparse tensor would cost 2 MiB.

  pages_ = {static_cast<std::byte*>(start) + page, usable};
  if (usable > 0 && mprotect(pages_.data(), usable, PROT_READ | PROT_WRITE) != 0) {
    throw std::system_error(errno, std::generic_category(), "mprotect");
  }
  bytes_ = edge == Edge::front ? pages_.first(size) : pages_.last(size);
}

GuardedBuffer nan_buffer(std::size_t size, Edge edge) {
  GuardedBuffer buffer(size, edge);
  std::memset(buffer.pages().data(), 0xff, buffer.pages().size());
  return buffer;
}

}  // namespace treadle::test
