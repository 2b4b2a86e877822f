// What a Conv knows, all of it from the spec and the ISA.
#pragma once

#include "ops/conv/correlator.hpp"
#include "ops/integer/arguments.hpp"
#include "ops/packed_memory.hpp"
#include "treadle/conv.hpp"

namespace treadle {

struct Conv::Operator {
  explicit Operator(const ConvSpec& complete_spec);

  Dims weight_shape() const;
  GivenScales check_weights(const Weights& weights) const;
  /// Checks the shape of the argument `name`, which is the input or its gradient.
  Dims output_shape(std::string_view name, const Dims& input) const;

  /// The one of the two passes over data that gathers: the weight gradient has its geometry.
  const Correlation& gathering() const {
    return (spec.transposed ? to_input : to_output).correlation();
  }

  void forward(const ConstTensorView& input, std::byte* packed, const Weights& plain,
               const TensorView& output, const Context& context, const Extras& extras) const;
  TeamNeeds backward_needs_bound(const Extents& extents, int workers) const;

  ConvSpec spec;
  LayerTypes types;
  Correlator to_output;
  Correlator to_input;
  PackedFrame frame;
};

}  // namespace treadle
