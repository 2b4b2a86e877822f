// output[..., m, n] = sum over k of left[..., m, k] * right[..., k, n]
//
// Both factors have two or more axes, of any strides, and each may have any type. Their leading
// axes broadcast as in NumPy. The output must not overlap them. The gradients of a product are
// products of transposed views, so there is no backward pass.
#pragma once

#include <cstddef>
#include <memory>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

struct MatmulSpec {
  Math math = Math::f32;
  DataType output_type = DataType::f32;
  /// `left` is u8 or s8, and `right` is s8. They mean what a layer's input and weight do in
  /// layer_tensors.hpp, and the output may then be an integer too.
  bool integer_factors = false;
};

/// What integer tensors stand for.
struct MatmulQuantization {
  Quantization left = {};
  /// Both optional: one for each column of `right`, or one for all.
  ConstTensorView right_scales = {};       ///< f32. By default, 1.
  ConstTensorView right_zero_points = {};  ///< s8. By default, 0.
  Quantization output = {};
};

/// Immutable and cheap to copy: one Matmul serves every shape and many threads at once.
class TREADLE_API Matmul {
 public:
  explicit Matmul(const MatmulSpec& spec = {});

  const MatmulSpec& spec() const;

  static Dims output_shape(const Dims& left, const Dims& right);

  /// Enough for factors of up to these shapes and up to `workers` workers.
  std::size_t scratch_bytes(const Dims& left, const Dims& right, int workers) const;

  void forward(const ConstTensorView& left, const ConstTensorView& right, const TensorView& output,
               const Context& context = {}, const MatmulQuantization& quantization = {}) const;

 private:
  struct Operator;
  std::shared_ptr<const Operator> operator_;
};

}  // namespace treadle
