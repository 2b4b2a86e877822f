// What a Linear knows, all of it from the spec and the ISA.
#pragma once

#include "ops/integer/arguments.hpp"
#include "ops/linear/block_format.hpp"
#include "ops/packed_memory.hpp"
#include "ops/product/packed_layer.hpp"
#include "treadle/linear.hpp"

namespace treadle {

struct Linear::Operator {
  struct PlainWeights {
    Product product;
    GivenScales scales;
  };

  explicit Operator(const LinearSpec& checked_spec);
  /// On a file's weights of 4 bits.
  Operator(const LinearSpec& checked_spec, const BlockFormat& format);

  /// The shape of `tensor`, with another number of features.
  static Dims with_features(const Argument& tensor, Index features) {
    Dims shape = tensor.shape;
    shape[shape.rank() - 1] = features;
    return shape;
  }

  void check_weight(const Argument& weight) const {
    check_tensor(weight.of_any_type(types.takes_integers()), {spec.out_features, spec.in_features});
    check_type(weight, spec.weight_type);
  }

  /// Checks them all.
  PlainWeights read(const Weights& weights) const;

  /// Completes a product that has its weights and bias, and runs it. Integers that are still plain
  /// are packed into scratch first.
  void forward(Product product, const PlainWeights* to_pack, const ConstTensorView& input,
               const Weights& plain, const TensorView& output, const Context& context,
               const Extras& extras) const;

  TeamNeeds backward_needs_bound(Index rows, int workers) const;

  LinearSpec spec;
  LayerTypes types;
  const KernelTable& kernels;
  PackedLayer layer;
  PackedFrame frame;
};

}  // namespace treadle
