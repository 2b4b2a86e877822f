#include "ops/packed_memory.hpp"

#include <cstdint>
#include <cstring>

#include "base/fail.hpp"
#include "base/matrix.hpp"
#include "base/memory.hpp"
#include "platform/pages.hpp"
#include "treadle/runtime.hpp"

namespace treadle {
namespace {

constexpr std::string_view maker = "Treadle ";

// After the tag comes the payload's offset. It is stored, so that the bytes can be moved.
using Offset = std::uint32_t;
constexpr Index header_bytes = 256;

}  // namespace

PackedFrame::PackedFrame(std::string_view description, Index payload_bytes)
    : payload_bytes_(payload_bytes) {
  static_assert(tag_bytes + sizeof(Offset) == header_bytes);
  join(maker, version(), " on ", isa(), ", ", description).copy(tag_, tag_bytes - 1);
}

std::size_t PackedFrame::bytes() const { return header_bytes + cache_line_bytes + payload_bytes_; }

PackedWeights PackedFrame::allocate() const {
  const std::shared_ptr<std::byte> memory = allocate_on_huge_pages(static_cast<Index>(bytes()));
  return PackedWeights({memory.get(), bytes()}, memory);
}

std::byte* PackedFrame::begin(std::span<std::byte> memory) const {
  if (memory.size() < bytes()) {
    fail("memory has ", memory.size(), " bytes, expected at least ", bytes());
  }
  return align_to_line(memory.data() + header_bytes);
}

PackedWeights PackedFrame::seal(std::span<std::byte> memory) const {
  const auto offset = static_cast<Offset>(begin(memory) - memory.data());
  std::memcpy(memory.data(), tag_, tag_bytes);
  std::memcpy(memory.data() + tag_bytes, &offset, sizeof offset);
  return PackedWeights(memory.first(bytes()));
}

std::byte* PackedFrame::open(const PackedWeights& weights) const {
  const std::span<const std::byte> memory = weights.bytes();
  const auto* found = reinterpret_cast<const char*>(memory.data());
  if (std::ssize(memory) < header_bytes || std::memcmp(found, maker.data(), maker.size()) != 0) {
    fail("packed weights have no tag, expected the result of pack");
  }
  if (std::memcmp(found, tag_, tag_bytes) != 0) {
    fail("packed weights are for ", std::string_view(found, strnlen(found, tag_bytes)),
         "; expected ", tag_);
  }
  if (memory.size() < bytes()) {
    fail("packed weights have ", memory.size(), " bytes, expected ", bytes());
  }
  Offset offset = 0;
  std::memcpy(&offset, found + tag_bytes, sizeof offset);
  std::byte* payload = as_bytes(found) + offset;
  if (offset < header_bytes || offset >= header_bytes + cache_line_bytes ||
      reinterpret_cast<std::uintptr_t>(payload) % alignof(float) != 0) {
    fail("packed weights are damaged or misaligned, expected to be moved only by a multiple of 4");
  }
  return payload;
}

std::span<std::byte> writable_bytes(const PackedWeights& weights) {
  return {as_bytes(weights.bytes().data()), weights.bytes().size()};
}

}  // namespace treadle
