// Between floats and the integers that stand for them.
#pragma once

#include "onnx/operators.hpp"

namespace treadle::onnx {

/// It stands for scale * (integers - zero_point). Both broadcast to the integers, or are absent.
struct Quantized {
  Expr integers;
  Expr scale = {};
  Expr zero_point = {};
};

inline bool holds_bytes(const Expr& x) {
  return x.type() == DataType::u8 || x.type() == DataType::s8;
}
/// Whether it is absent, or has one element in every call.
inline bool is_single(const Expr& x) { return !x || product(x.shape()).known() == 1; }
/// Whether it is absent, or has the same values in every call.
inline bool is_constant(const Expr& x) { return !x || x.constant() != nullptr; }

/// One f32 scale and one zero point, as an operation takes them: in its spec if they are constant,
/// and otherwise as inputs.
struct QuantizationOperands {
  QuantizationOperands(const Expr& given_scale, const Expr& given_zero_point);

  Quantization fixed;
  Expr scale;
  Expr zero_point;
};

/// Throws Unsupported unless it is absent or has that type.
void check_zero_point(const Expr& zero_point, DataType type);

/// It divides in the type of `x`, which `scale` has too.
Expr quantize(const Expr& x, const Expr& scale, const Expr& zero_point, DataType type);
/// To f32.
Expr dequantize(const Quantized& x);
Quantized quantize_dynamically(const Expr& x);

/// If `x` is a view of dequantised bytes with one scale, the same view of those.
std::optional<Quantized> activations_behind(const Expr& x);
/// The same for a constant. It may instead have vectors of scales and zero points along that axis.
std::optional<Quantized> weights_behind(const Expr& x, int channel_axis);

/// As `take`. A table of dequantised bytes with one scale stays in bytes.
Expr take_from_table(const Expr& table, const Expr& indices, Index axis);

}  // namespace treadle::onnx
