// output = e^input / the sum of e^input along one axis, or the logarithm of that
//
// Every tensor may have any type and any strides. What a call writes must not overlap anything
// else, except that `output` may be `input` itself, and `input_gradient` may be `output_gradient`.
#pragma once

#include <cstddef>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

struct SoftmaxSpec {
  bool logarithm = false;
  bool zeroes_masked_rows = false;  ///< A row of -inf alone gives zeros, rather than NaN.
  int axis = -1;                    ///< A negative one counts from the end.
};

/// Immutable and cheap to copy: one Softmax serves every shape and many threads at once.
class TREADLE_API Softmax {
 public:
  explicit Softmax(const SoftmaxSpec& spec = {}) : spec_(spec) {}

  const SoftmaxSpec& spec() const { return spec_; }

  /// Enough for any call of that pass on up to this shape, with up to `workers` workers.
  std::size_t scratch_bytes(const Dims& input, int workers, Pass pass = Pass::forward) const;

  void forward(const ConstTensorView& input, const TensorView& output,
               const Context& context = {}) const;

  void backward(const ConstTensorView& output_gradient, const ConstTensorView& output,
                const TensorView& input_gradient, const Context& context = {}) const;

 private:
  SoftmaxSpec spec_;
};

}  // namespace treadle
