#pragma once

#include <cstdint>

#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace bench {

/// `PRECISIONS` in bench/native.py mirrors it.
enum class Precision : std::uint8_t {
  f32,
  bf16,  ///< Of input, weight and output.
  fast_math,
  int8,      ///< Treadle quantises f32 tensors.
  integers,  ///< A u8 input and an s8 weight, with an f32 output.
};

/// Of the sums of `integers`.
inline constexpr float integer_scale = 1.0F / 256 / 256;

inline treadle::DataType input_type(Precision precision) {
  using enum treadle::DataType;
  return precision == Precision::integers ? u8 : precision == Precision::bf16 ? bf16 : f32;
}

/// Sets the fields that the specs of Linear and Conv share.
template <class Spec>
Spec in_precision(Spec spec, Precision precision) {
  if (precision == Precision::bf16) {
    spec.weight_type = spec.output_type = treadle::DataType::bf16;
    spec.math = treadle::Math::bf16;
  }
  if (precision == Precision::fast_math) spec.math = treadle::Math::fast;
  if (precision == Precision::int8) spec.quantize = treadle::Quantize::int8;
  if (precision == Precision::integers) spec.weight_type = treadle::DataType::s8;
  return spec;
}

inline treadle::ConstTensorView weight_scales(Precision precision) {
  if (precision != Precision::integers) return {};
  return {&integer_scale, {1}};
}

}  // namespace bench
