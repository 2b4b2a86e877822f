// output = dropout(activation(input) * factor) + residual
//
// Each tensor may have any type and strides, and the result may be written over any one that has
// its shape. With a default spec and no extras, it converts between types and layouts.
#pragma once

#include <cstddef>
#include <cstdint>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

struct ElementwiseSpec {
  Activation activation = {};
  float dropout = 0;  ///< The share of values to zero. The others are divided by 1 - dropout.
};

/// Both tensors are optional, and broadcast to the input's shape as in NumPy.
struct ElementwiseExtras {
  ConstTensorView factor = {};  ///< It may also be boolean.
  ConstTensorView residual = {};
  /// Whether dropout zeroes an element follows from this and its position, whatever the strides.
  std::uint64_t seed = 0;
};

/// Immutable: one Elementwise serves every shape and many threads at once.
class TREADLE_API Elementwise {
 public:
  explicit Elementwise(const ElementwiseSpec& spec = {});

  const ElementwiseSpec& spec() const;

  /// Enough for any call of either pass with up to `workers` workers.
  std::size_t scratch_bytes(int workers) const;

  void forward(const ConstTensorView& input, const TensorView& output, const Context& context = {},
               const ElementwiseExtras& extras = {}) const;

  /// It needs the forward pass's factor and seed, and its `input` if there is an activation. The
  /// factor's gradient is a forward call with the output's gradient as its factor.
  void backward(const ConstTensorView& output_gradient, const ConstTensorView& input,
                const TensorView& input_gradient, const Context& context = {},
                const ElementwiseExtras& extras = {}) const;

 private:
  ElementwiseSpec spec_;
};

}  // namespace treadle
