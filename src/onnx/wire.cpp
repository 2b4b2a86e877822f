#include "onnx/wire.hpp"

#include "base/fail.hpp"

namespace treadle::onnx {
namespace {

std::string_view take_bytes(std::string_view& message, std::uint64_t count) {
  if (count > message.size()) {
    fail("it is cut short or damaged: a field needs ", count, " bytes, and ", message.size(),
         " are left");
  }
  const std::string_view taken = message.substr(0, count);
  message.remove_prefix(count);
  return taken;
}

std::uint64_t take_varint(std::string_view& message) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(take_bytes(message, 1)[0]);
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail("it is damaged: a number has over ten bytes");
}

}  // namespace

Field::Field(std::string_view& message) {
  const std::uint64_t tag = take_varint(message);
  number_ = tag >> 3;
  kind_ = static_cast<Kind>(tag & 7);
  if (number_ == 0) fail("it is damaged: a field has the number 0");
  switch (kind_) {
    case Kind::varint:
      value_ = take_varint(message);
      return;
    case Kind::fixed64:
      bytes_ = take_bytes(message, 8);
      return;
    case Kind::length_delimited:
      bytes_ = take_bytes(message, take_varint(message));
      return;
    case Kind::fixed32:
      bytes_ = take_bytes(message, 4);
      return;
  }
  fail("it is damaged: field ", number_, " has an unknown encoding");
}

void Field::expect(Kind kind) const {
  if (kind_ != kind) fail("it is damaged: field ", number_, " has the wrong encoding");
}

Index Field::integer() const {
  expect(Kind::varint);
  return static_cast<Index>(value_);
}

std::string_view Field::bytes() const {
  expect(Kind::length_delimited);
  return bytes_;
}

void Field::append_integers(std::vector<Index>& values) const {
  if (kind_ == Kind::varint) return values.push_back(integer());
  for (std::string_view packed = bytes(); !packed.empty();)
    values.push_back(static_cast<Index>(take_varint(packed)));
}

std::string_view Field::fixed_values() const { return kind_ == Kind::varint ? bytes() : bytes_; }

}  // namespace treadle::onnx
