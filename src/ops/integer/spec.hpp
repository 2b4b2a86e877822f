#pragma once

#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// From f32 to bytes, from bytes to f32, or from f32 there and back. The tensors' types say which.
/// Values are divided by the scale, rounded with ties to even, moved and saturated.
struct QuantizationSpec {
  DataType integer_type = DataType::u8;
  /// A call's own scale multiplies this one, and its own zero point replaces this one.
  Quantization quantization = {};
};

/// From f32 to the u8 whose range just takes in all values and 0. It also gives their scale and
/// their zero point.
struct DynamicQuantizationSpec {};

}  // namespace treadle
