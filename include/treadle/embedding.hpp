// output[i..., :] = weight[indices[i...], :]
//
// The weight is [rows, features]. Indices are s32 or s64, of any shape, and each must name a row.
// All tensors may have any strides, and the others any type.
#pragma once

#include <cstddef>
#include <optional>

#include "treadle/api.h"
#include "treadle/context.hpp"
#include "treadle/options.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

struct EmbeddingSpec {
  std::optional<Index> padding_index = {};  ///< That row gets no gradient.
};

/// Immutable: one Embedding serves every table and many threads at once.
class TREADLE_API Embedding {
 public:
  explicit Embedding(const EmbeddingSpec& spec = {});

  const EmbeddingSpec& spec() const;

  static Dims output_shape(const Dims& indices, const Dims& weight);

  /// Enough for that pass on tensors of up to these shapes, with up to `workers` workers.
  std::size_t scratch_bytes(const Dims& indices, const Dims& weight, int workers,
                            Pass pass = Pass::forward) const;

  void forward(const ConstTensorView& indices, const ConstTensorView& weight,
               const TensorView& output, const Context& context = {}) const;

  /// Writes every row of `weight_gradient`. With `accumulate`, it adds to the rows that the indices
  /// name, and touches no others.
  void backward(const ConstTensorView& output_gradient, const ConstTensorView& indices,
                const TensorView& weight_gradient, const Context& context = {},
                bool accumulate = false) const;

 private:
  EmbeddingSpec spec_;
};

}  // namespace treadle
