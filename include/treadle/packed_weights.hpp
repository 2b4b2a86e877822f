#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

namespace treadle {

/// An operator's weights in the order that its kernels read them: immutable, and cheap to copy.
/// The bytes carry a tag of version, ISA and spec, and an operator refuses any but its own.
/// They are memory, not a file format.
class PackedWeights {
 public:
  PackedWeights() = default;

  /// Refers to bytes that `pack` wrote. They must outlive it, unless `owner` keeps them.
  explicit PackedWeights(std::span<const std::byte> bytes, std::shared_ptr<const void> owner = {})
      : bytes_(bytes), owner_(std::move(owner)) {}

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

}  // namespace treadle
