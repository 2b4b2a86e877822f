// Memory between two pages that fault when touched, so that a stray access ends the test at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace treadle::test {

/// A size is rarely whole pages, so only one end of a buffer can touch its guard page.
enum class Edge : std::uint8_t { front, back };

/// Copies share the memory. A page costs nothing until it is touched.
class GuardedBuffer {
 public:
  GuardedBuffer() = default;
  explicit GuardedBuffer(std::size_t size, Edge edge = Edge::back);

  std::span<std::byte> bytes() const { return bytes_; }
  /// `bytes`, and the slack between them and the farther guard page.
  std::span<std::byte> pages() const { return pages_; }

 private:
  std::shared_ptr<void> mapping_;
  std::span<std::byte> pages_;
  std::span<std::byte> bytes_;
};

/// Reads as NaN in either type, at any alignment.
GuardedBuffer nan_buffer(std::size_t size, Edge edge = Edge::back);

}  // namespace treadle::test
