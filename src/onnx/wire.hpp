// Protocol Buffers' wire format. All of it throws Error on bytes that are no such message.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "treadle/tensor.hpp"

namespace treadle::onnx {

class Field {
 public:
  /// Takes one off the front of a message.
  explicit Field(std::string_view& message);

  std::uint64_t number() const { return number_; }

  Index integer() const;
  /// Of a string or a message.
  std::string_view bytes() const;

  /// A repeated field may be packed, or come value by value.
  void append_integers(std::vector<Index>& values) const;
  /// The bytes of its one or many floats or doubles.
  std::string_view fixed_values() const;

 private:
  enum class Kind : std::uint8_t { varint = 0, fixed64 = 1, length_delimited = 2, fixed32 = 5 };

  void expect(Kind kind) const;

  std::uint64_t number_;
  Kind kind_;
  std::uint64_t value_ = 0;
  std::string_view bytes_;
};

template <class Body>
void for_each_field(std::string_view message, const Body& body) {
  while (!message.empty()) body(Field(message));
}

}  // namespace treadle::onnx
