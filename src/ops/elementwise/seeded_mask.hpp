#pragma once

#include <cstdint>

#include "base/matrix.hpp"
#include "kernels/dropout_factors.hpp"

namespace treadle {

/// Dropout's factors, as an input of a chain. They are drawn from each element's number, which the
/// loops find as they would its address: it is an offset into a dense tensor of bytes that is never
/// read.
class SeededMask {
 public:
  static constexpr DataType type = DataType::u8;

  SeededMask(float share, std::uint64_t seed, const TensorView& output)
      : origin_(as_bytes(output.data)),
        // Numbers count on from the key, so nearby seeds need distant ones.
        key_((seed + 1) * 0x9e3779b97f4a7c15U),
        threshold_(static_cast<std::uint32_t>(share == 1 ? 0 : double{share} * 0x1p32)),
        scale_(share == 1 ? 0 : 1 / (1 - share)) {}

  ConstTensorView view(const Dims& shape) const {
    return {origin_, type, shape, dense_strides(shape)};
  }

  /// Of a block of that view.
  DropoutFactors factors(Index rows, Index columns, const Matrix& block, float* target) const {
    return {rows,
            columns,
            block.data - origin_,
            block.row_stride,
            block.column_stride,
            key_,
            threshold_,
            scale_,
            target};
  }

 private:
  const std::byte* origin_;
  std::uint64_t key_;
  std::uint32_t threshold_;
  float scale_;
};

}  // namespace treadle
