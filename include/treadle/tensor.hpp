// A tensor view describes the caller's memory and never owns it. Element (i, j, ...) lies at
// data[i * strides[0] + j * strides[1] + ...]. Strides count elements, and may be zero or negative.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <type_traits>

#include "treadle/api.h"

namespace treadle {

using Index = std::int64_t;

/// "Any type" means any of the first three. The next three serve hosts that quantise by themselves.
/// Indices are s32 or s64, and a mask may be `boolean`, which is one byte of 0 or 1. The rest occur
/// only in a `Model`.
enum class DataType : std::uint8_t {
  f32,
  bf16,
  f16,
  s8,
  u8,
  s32,
  s16,
  s64,
  u16,
  u32,
  u64,
  f64,
  boolean
};

/// The upper half of an f32.
struct BFloat16 {
  std::uint16_t bits;

  /// Rounds to nearest, ties to even. NaN stays NaN.
  static constexpr BFloat16 from_float(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = is_nan ? word | 0x400000U : word + 0x7fffU + ((word >> 16) & 1U);
    return {static_cast<std::uint16_t>(rounded >> 16)};
  }

  constexpr float to_float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// IEEE 754's binary16.
struct Float16 {
  std::uint16_t bits;

  /// Rounds to nearest, ties to even, so from 65520 on to infinity. NaN stays NaN.
  static constexpr Float16 from_float(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t sign = word >> 16 & 0x8000U;
    const std::uint32_t exponent = word >> 23 & 0xffU;
    const auto with_sign = [sign](std::uint32_t magnitude) {
      return Float16{static_cast<std::uint16_t>(sign | magnitude)};
    };
    if ((word & 0x7fffffffU) > 0x7f800000U) return with_sign(0x7e00U);
    if (exponent > 127 + 15) return with_sign(0x7c00U);
    if (exponent < 127 - 25) return with_sign(0);
    // A subnormal drops more bits. A normal number's leading one adds the last 1 to its exponent.
    constexpr std::uint32_t least_normal = 127 - 14;
    const std::uint32_t dropped = exponent < least_normal ? 13 + least_normal - exponent : 13;
    const std::uint32_t digits = (word & 0x7fffffU) | 0x800000U;
    const std::uint32_t half = (1U << (dropped - 1)) - 1 + (digits >> dropped & 1U);
    return with_sign((exponent < least_normal ? 0 : (exponent - least_normal) << 10) +
                     ((digits + half) >> dropped));
  }

  constexpr float to_float() const {
    const std::uint32_t magnitude = bits & 0x7fffU;
    const std::uint32_t bias = magnitude >= 0x7c00U ? 255 - 31 : 127 - 15;
    const float value = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                                           : std::bit_cast<float>((magnitude << 13) + (bias << 23));
    return bits == magnitude ? value : -value;
  }
};

/// Sizes or strides, held by value so that making a view allocates nothing.
class TREADLE_API Dims {
 public:
  static constexpr int max_rank = 8;

  Dims() = default;
  /// Throws Error past `max_rank`.
  explicit Dims(std::span<const Index> values);
  Dims(std::initializer_list<Index> values) : Dims(std::span(values.begin(), values.size())) {}

  int rank() const { return rank_; }
  Index operator[](int axis) const { return values_[axis]; }
  Index& operator[](int axis) { return values_[axis]; }
  const Index* begin() const { return values_.data(); }
  const Index* end() const { return values_.data() + rank_; }
  bool operator==(const Dims&) const = default;

 private:
  std::array<Index, max_rank> values_{};
  int rank_ = 0;
};

/// The strides of a dense tensor whose last axis is contiguous.
TREADLE_API Dims dense_strides(const Dims& shape);

/// Use it as `TensorView` or `ConstTensorView`. A default view stands for "not given".
template <class Void>
struct BasicTensorView {
  template <class T>
  using Pointer = std::conditional_t<std::is_const_v<Void>, const T*, T*>;

  Void* data = nullptr;
  DataType type = DataType::f32;
  Dims shape;
  Dims strides;

  BasicTensorView() = default;
  BasicTensorView(Void* first, DataType element_type, const Dims& sizes, const Dims& steps)
      : data(first), type(element_type), shape(sizes), strides(steps) {}
  BasicTensorView(Pointer<float> first, const Dims& sizes, const Dims& steps)
      : BasicTensorView(first, DataType::f32, sizes, steps) {}
  BasicTensorView(Pointer<BFloat16> first, const Dims& sizes, const Dims& steps)
      : BasicTensorView(first, DataType::bf16, sizes, steps) {}
  BasicTensorView(Pointer<Float16> first, const Dims& sizes, const Dims& steps)
      : BasicTensorView(first, DataType::f16, sizes, steps) {}
  BasicTensorView(Pointer<float> first, const Dims& sizes)
      : BasicTensorView(first, sizes, dense_strides(sizes)) {}
  BasicTensorView(Pointer<BFloat16> first, const Dims& sizes)
      : BasicTensorView(first, sizes, dense_strides(sizes)) {}
  BasicTensorView(Pointer<Float16> first, const Dims& sizes)
      : BasicTensorView(first, sizes, dense_strides(sizes)) {}
  BasicTensorView(Pointer<std::int8_t> first, const Dims& sizes)
      : BasicTensorView(first, DataType::s8, sizes, dense_strides(sizes)) {}
  BasicTensorView(Pointer<std::uint8_t> first, const Dims& sizes)
      : BasicTensorView(first, DataType::u8, sizes, dense_strides(sizes)) {}
  BasicTensorView(Pointer<std::int32_t> first, const Dims& sizes)
      : BasicTensorView(first, DataType::s32, sizes, dense_strides(sizes)) {}
  BasicTensorView(Pointer<std::int64_t> first, const Dims& sizes)
      : BasicTensorView(first, DataType::s64, sizes, dense_strides(sizes)) {}
  BasicTensorView(Pointer<bool> first, const Dims& sizes)
      : BasicTensorView(first, DataType::boolean, sizes, dense_strides(sizes)) {}

  /// A writable view is also a readable one.
  template <class Writable>
    requires(std::is_const_v<Void> && std::is_same_v<Writable, void>)
  BasicTensorView(const BasicTensorView<Writable>& view)
      : BasicTensorView(view.data, view.type, view.shape, view.strides) {}

  bool given() const { return data != nullptr || shape.rank() > 0; }
};

using TensorView = BasicTensorView<void>;
using ConstTensorView = BasicTensorView<const void>;

}  // namespace treadle
