// What a Linear knows, all of it from the spec and the ISA.
#pragma once

#include "base/checks.hpp"
#include "ops/packed_memory.hpp"
#include "ops/product/packed_layer.hpp"
#include "treadle/linear.hpp"

namespace treadle {

struct Linear::Operator {
  explicit Operator(const LinearSpec& checked_spec);

  /// The shape of `tensor`, with another number of features.
  static Dims with_features(const Argument& tensor, Index features) {
    Dims shape = tensor.shape;
    shape[shape.rank() - 1] = features;
    return shape;
  }

  void check_weight(const Argument& weight) const {
    check_tensor(weight, {spec.out_features, spec.in_features});
    check_type(weight, spec.weight_type);
  }

  /// Completes a product that has its weights and bias, and runs it.
  void forward(Product product, const ConstTensorView& input, const Weights& plain,
               const TensorView& output, const Context& context, const Extras& extras) const;

  TeamNeeds backward_needs_bound(Index rows, int workers) const;

  LinearSpec spec;
  const KernelTable& kernels;
  PackedLayer layer;
  PackedFrame frame;
};

}  // namespace treadle
