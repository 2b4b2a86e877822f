// What DLPack and PyTorch call each of Treadle's types.
#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <cstddef>
#include <cstdint>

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

constexpr const ArrayType& array_type(DataType type) {
  return array_types[static_cast<std::size_t>(type)];
}

}  // namespace treadle::python
