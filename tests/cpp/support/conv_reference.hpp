// Convolution in f64, from its definition. All values are in PyTorch's order.
#pragma once

#include <vector>

#include "support/tensor.hpp"
#include "treadle/conv.hpp"

namespace treadle::test {

/// [batch, channels, spatial...]
Dims image_shape(Index batch, Index channels, const Dims& spatial);
Dims spatial_sizes(const Dims& shape);
Dims channels_last_strides(const Dims& shape);

/// Both need every list of the spec. A size below 1 means that the input is too small.
Dims conv_output_shape(const ConvSpec& spec, const Dims& input);
Dims conv_weight_shape(const ConvSpec& spec);

class ConvReference {
 public:
  ConvReference(const ConvSpec& spec, const Dims& input);

  /// An empty bias or residual counts as zeros.
  Values preactivation(const Values& input, const Values& weight, const Values& bias,
                       const Values& residual) const;
  Values input_gradient(const Values& gradient, const Values& weight) const;
  Values weight_gradient(const Values& gradient, const Values& input) const;
  Values bias_gradient(const Values& gradient) const;

 private:
  /// A convolution gathers from the pixels of its source to those of its target, and a transposed
  /// one runs the same links backwards.
  struct Link {
    Index tap;
    Index source;
    Index target;
  };
  enum Part : std::uint8_t { source_part, target_part, weight_part };

  /// The part that is `wanted`, from the other two.
  Values solve(Part wanted, const Values& source, const Values& target, const Values& weight) const;

  ConvSpec spec_;
  Dims output_;
  Dims source_;
  Dims target_;
  std::vector<Link> links_;
};

}  // namespace treadle::test
