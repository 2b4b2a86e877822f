#include "platform/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/fail.hpp"

namespace treadle {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path, int error) {
  fail("cannot read ", path.string(), ": ", std::generic_category().message(error));
}

}  // namespace

// Without O_NONBLOCK, a named pipe would wait for a writer.
File::File(const std::filesystem::path& path)
    : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_to_read(path, errno);
  stamp_ = current_stamp();
  if (stamp_.bytes >= 0) return;
  close(descriptor_);
  fail("cannot read ", path.string(), ": it is no regular file");
}

File::~File() { close(descriptor_); }

File::Stamp File::current_stamp() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

File::Mapping File::map() const {
  const auto size = static_cast<std::size_t>(bytes());
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (start == MAP_FAILED) fail_to_read(path_, errno);
  return {{static_cast<const char*>(start), size},
          {start, [size](void* mapped) { munmap(mapped, size); }}};
}

bool File::read(Index offset, std::span<std::byte> target) const noexcept {
  while (!target.empty()) {
    const ssize_t count = pread(descriptor_, target.data(), target.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    target = target.subspan(count);
    offset += count;
  }
  return current_stamp() == stamp_;
}

}  // namespace treadle
