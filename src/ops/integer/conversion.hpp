// Whole tensors between f32 and bytes that share one scale and zero point.
#pragma once

#include "ops/elementwise/loops.hpp"
#include "ops/integer/spec.hpp"

namespace treadle {

/// A quantization that earlier phases may compute. So only a tile may read it.
class LateQuantization {
 public:
  /// Both tensors are optional, and have one element. The zero point is of that type.
  LateQuantization(const Quantization& fixed, DataType type, const ConstTensorView& scale,
                   const ConstTensorView& zero_point);

  bool is_fixed() const { return scale_ == nullptr && zero_point_ == nullptr; }
  Quantization read() const;

 private:
  Quantization fixed_;
  DataType type_;
  const float* scale_;
  const std::uint8_t* zero_point_;
};

/// One phase.
class QuantizationCall {
 public:
  QuantizationCall(const QuantizationSpec& spec, const ConstTensorView& input,
                   const ConstTensorView& scale, const ConstTensorView& zero_point,
                   const TensorView& output, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;

 private:
  DataType integer_type_;
  LateQuantization quantization_;
  Loops loops_;
  Tiling tiling_;
};

/// One phase finds the range, and a second rounds. A value that is not finite makes the scale NaN.
class DynamicQuantizationCall {
 public:
  DynamicQuantizationCall(const ConstTensorView& input, const TensorView& output,
                          const TensorView& scale, const TensorView& zero_point, int workers);

  const TeamNeeds& needs() const { return tiling_.needs; }
  void run(Worker& worker) const;

 private:
  float* scale_;
  std::uint8_t* zero_point_;
  Loops loops_;
  Tiling tiling_;
};

}  // namespace treadle
