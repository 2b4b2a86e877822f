// Turns a fuzzer's bytes into the arguments of C calls: mostly sound, now and then absurd. Every
// description that could be true has real memory behind it, between guard pages.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "support/guarded_buffer.hpp"
#include "treadle/treadle.h"

// In C, a field that is left out is zero, which is its default.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace treadle::test {

using List = std::vector<std::int64_t>;

/// Thrown for arguments that may be sound, but would take too long or too much memory.
struct TooCostly {};

class FuzzInput {
 public:
  explicit FuzzInput(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  bool flag() { return byte() % 2 == 1; }
  /// From `low` to `high`, or now and then at the edge of a limit or a type.
  std::int64_t number(std::int64_t low, std::int64_t high);
  std::int64_t type() { return number(TREADLE_F32, TREADLE_F16); }
  std::int64_t math() { return number(TREADLE_MATH_F32, TREADLE_MATH_F16); }
  std::int64_t quantize() { return flag() ? number(0, TREADLE_QUANTIZE_INT4) : 0; }
  std::int64_t index_type() { return flag() ? TREADLE_S32 : TREADLE_S64; }
  List numbers(std::size_t count, std::int64_t low, std::int64_t high);
  float real();

  /// Keeps a copy for as long as this lives, on the heap so that a read past it is caught.
  template <class T>
  const T* keep(const std::vector<T>& items) {
    const auto copy = std::make_shared<const std::vector<T>>(items);
    kept_.push_back(copy);
    return copy->data();
  }
  /// The same for a struct, whose size may then be that of an older caller, or no size at all.
  template <class Struct>
  const Struct* sized(Struct fields) {
    fields.struct_size = is_odd() ? byte() % (sizeof fields + 1) : sizeof fields;
    return keep(std::vector{fields});
  }

  /// With no memory, for the calls that read only its shape.
  const treadle_tensor* shape_only(const List& shape);
  const treadle_tensor* tensor(List shape, std::int64_t type);
  const treadle_tensor* optional_tensor(const List& shape);
  std::span<std::byte> memory(std::size_t bytes);

  /// Its workers run in turn.
  const treadle_context* context(std::int32_t workers, std::size_t scratch_bytes);

  /// Aborts unless the call succeeded, or was refused with a message and wrote nothing.
  template <class Call>
  bool succeeds(const Call& call) {
    const std::size_t before = fingerprint();
    return judge(call(), before);
  }

 private:
  std::uint8_t byte();
  /// Whether to spoil the next argument.
  bool is_odd();
  List strides(const List& shape);
  void* data_for(const List& shape, const List& steps, std::int64_t type);
  std::size_t fingerprint() const;
  bool judge(treadle_status status, std::size_t before) const;

  std::span<const std::uint8_t> bytes_;
  std::vector<std::shared_ptr<const void>> kept_;
  std::vector<GuardedBuffer> buffers_;
  std::vector<const treadle_tensor*> tensors_;
  bool is_spoiled_ = false;
};

}  // namespace treadle::test
