// Max and average pooling, as PyTorch defines them. Along each spatial axis, the window of output o
// holds the inputs at o * stride + k * dilation - padding, for each k below the kernel's size.
//
// Images are [batch, channels, 1 to 3 spatial axes], each of any type and strides. Channels last is
// the fastest layout.
#pragma once

#include <cstddef>
#include <cstdint>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

enum class PoolKind : std::uint8_t { max, average };

struct PoolSpec {
  PoolKind kind = PoolKind::max;
  Dims kernel = {};    ///< One size for each spatial axis. Each list below has as many, or none.
  Dims stride = {};    ///< By default, `kernel`.
  Dims dilation = {};  ///< Of the maximum alone.
  Dims padding = {};   ///< Before each axis, and at most half of the kernel.
  bool ceil_mode = false;      ///< Whether a last window may hang past the padding.
  bool counts_padding = true;  ///< In the divisor of an average.
  Dims padding_end = {};  ///< After each axis, and less than the kernel. By default, `padding`.
};

/// Immutable: one Pool serves every image size and many threads at once.
class TREADLE_API Pool {
 public:
  explicit Pool(const PoolSpec& spec);

  /// With its lists filled in.
  const PoolSpec& spec() const;

  Dims output_shape(const Dims& input) const;

  /// Enough for that pass on an input of this shape, in any layout, with up to `workers` workers.
  std::size_t scratch_bytes(const Dims& input, int workers, Pass pass = Pass::forward) const;

  /// `indices` is s32 or s64, of the output's shape. It receives each maximum's place among the
  /// pixels of its image, counted row by row: the first of equal values, or the last NaN.
  void forward(const ConstTensorView& input, const TensorView& output, const Context& context = {},
               const TensorView& indices = {}) const;

  /// The maximum needs the `indices` of its forward pass, and an average takes none.
  void backward(const ConstTensorView& output_gradient, const ConstTensorView& indices,
                const TensorView& input_gradient, const Context& context = {}) const;

 private:
  PoolSpec spec_;
};

}  // namespace treadle
