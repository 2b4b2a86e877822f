// The frame around any operator's packed weights: a tag, then the payload on a cache line.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "treadle/packed_weights.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

class PackedFrame {
 public:
  /// `description` names the operator and all of its spec that the payload depends on. The tag is
  /// that text with the version and the ISA, so that a mismatch can be told in words.
  PackedFrame(std::string_view description, Index payload_bytes);

  std::size_t bytes() const;
  std::string_view tag() const { return tag_; }

  /// Memory for `begin`, which the result owns.
  PackedWeights allocate() const;

  /// Checks the size of the memory, and returns where the payload goes. Writes nothing.
  std::byte* begin(std::span<std::byte> memory) const;
  /// Writes the tag, once the payload is there.
  PackedWeights seal(std::span<std::byte> memory) const;

  /// Checks the tag, and returns the payload.
  std::byte* open(const PackedWeights& weights) const;

 private:
  static constexpr std::size_t tag_bytes = 252;

  char tag_[tag_bytes] = {};
  Index payload_bytes_;
};

/// The bytes of weights that `PackedFrame::allocate` made, to be written.
std::span<std::byte> writable_bytes(const PackedWeights& weights);

}  // namespace treadle
