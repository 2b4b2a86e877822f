// What the library knows of each element type, and of each way to multiply.
#pragma once

#include <type_traits>

#include "base/arithmetic.hpp"
#include "treadle/options.hpp"

namespace treadle {

struct TypeTraits {
  DataType type;
  const char* name;
  Index bytes;
};

/// In the order of `DataType`.
constexpr TypeTraits type_traits[] = {
    {DataType::f32, "f32", 4},      {DataType::bf16, "bf16", 2}, {DataType::f16, "f16", 2},
    {DataType::s8, "s8", 1},        {DataType::u8, "u8", 1},     {DataType::s32, "s32", 4},
    {DataType::s16, "s16", 2},      {DataType::s64, "s64", 8},   {DataType::u16, "u16", 2},
    {DataType::u32, "u32", 4},      {DataType::u64, "u64", 8},   {DataType::f64, "f64", 8},
    {DataType::boolean, "bool", 1},
};

struct MathTraits {
  const char* name;
  DataType rounding;      ///< Factors must be rounded to it. For f32, that changes nothing.
  DataType instructions;  ///< Factors may be rounded to it, for instructions that multiply in it.
};

/// In the order of `Math`.
constexpr MathTraits math_traits[] = {
    {"f32", DataType::f32, DataType::f32},
    {"bf16", DataType::bf16, DataType::bf16},
    {"fast", DataType::f32, DataType::bf16},
    {"f16", DataType::f16, DataType::f16},
};

constexpr DataType last_float_type = DataType::f16;
/// Of those that the public operators take.
constexpr DataType last_layer_type = DataType::s32;
constexpr DataType last_type = DataType::boolean;
constexpr int float_type_count = static_cast<int>(last_float_type) + 1;
constexpr Activation::Kind last_activation = Activation::Kind::hardsigmoid;
constexpr Math last_math{std::extent_v<decltype(math_traits)> - 1};

TREADLE_INLINE constexpr const TypeTraits& traits_of(DataType type) {
  return type_traits[static_cast<int>(type)];
}
TREADLE_INLINE constexpr const MathTraits& traits_of(Math math) {
  return math_traits[static_cast<int>(math)];
}

/// Whether the vector kernels compute on it.
TREADLE_INLINE constexpr bool is_float(DataType type) { return type <= last_float_type; }
TREADLE_INLINE constexpr bool is_integer(DataType type) {
  return !is_float(type) && type != DataType::f64;
}
TREADLE_INLINE constexpr Index element_bytes(DataType type) { return traits_of(type).bytes; }
TREADLE_INLINE constexpr DataType rounding_of(Math math) { return traits_of(math).rounding; }

/// Whether a value of `type` can change when it is rounded to `rounding`.
TREADLE_INLINE constexpr bool needs_rounding(DataType type, DataType rounding) {
  return rounding != DataType::f32 && type != rounding;
}

/// Turns a float type into a template argument, for a `body` of the form `[]<DataType>() {}`.
template <int Number = 0, class Body>
TREADLE_INLINE auto with_type(DataType type, const Body& body) {
  constexpr DataType candidate = type_traits[Number].type;
  if constexpr (candidate != last_float_type) {
    if (type != candidate) return with_type<Number + 1>(type, body);
  }
  return body.template operator()<candidate>();
}

/// Calls such a `body` for every float type.
template <int Number = 0, class Body>
TREADLE_INLINE void for_each_type(const Body& body) {
  body.template operator()<type_traits[Number].type>();
  if constexpr (Number + 1 < float_type_count) for_each_type<Number + 1>(body);
}

}  // namespace treadle
