// What DLPack and PyTorch call each of Treadle's types.
#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/types.hpp"

namespace treadle::python {

struct ArrayType {
  DataType type;
  nanobind::dlpack::dtype dlpack;
  const char* torch_constant;  ///< The function of PyTorch's C interface that gives its number.
};

constexpr nanobind::dlpack::dtype dlpack_type(nanobind::dlpack::dtype_code code,
                                              std::uint8_t bits) {
  return {.code = static_cast<std::uint8_t>(code), .bits = bits, .lanes = 1};
}

/// In the order of `DataType`.
inline constexpr std::array array_types = [] {
  using enum nanobind::dlpack::dtype_code;
  return std::array{ArrayType{DataType::f32, dlpack_type(Float, 32), "aoti_torch_dtype_float32"},
                    ArrayType{DataType::bf16, dlpack_type(Bfloat, 16), "aoti_torch_dtype_bfloat16"},
                    ArrayType{DataType::f16, dlpack_type(Float, 16), "aoti_torch_dtype_float16"}};
}();
static_assert(array_types.size() == float_type_count);

/// A Program takes these too, and some serve as indices and masks.
inline constexpr std::array program_types = [] {
  using enum nanobind::dlpack::dtype_code;
  return std::array{std::pair{DataType::s8, dlpack_type(Int, 8)},
                    std::pair{DataType::u8, dlpack_type(UInt, 8)},
                    std::pair{DataType::s16, dlpack_type(Int, 16)},
                    std::pair{DataType::s32, dlpack_type(Int, 32)},
                    std::pair{DataType::s64, dlpack_type(Int, 64)},
                    std::pair{DataType::f64, dlpack_type(Float, 64)},
                    std::pair{DataType::boolean, dlpack_type(Bool, 8)}};
}();

constexpr const ArrayType& array_type(DataType type) {
  return array_types[static_cast<std::size_t>(type)];
}

}  // namespace treadle::python
