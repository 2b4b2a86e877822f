// Checks of what operators take for `quantize`, and from a host that quantises by itself.
#pragma once

#include "base/checks.hpp"
#include "ops/integer/columns.hpp"
#include "treadle/layer_tensors.hpp"

namespace treadle {

/// The fields that the specs of Linear and Conv share.
struct LayerTypes {
  template <class Spec>
  explicit LayerTypes(const Spec& spec)
      : activation(spec.activation),
        weight_type(spec.weight_type),
        math(spec.math),
        output_type(spec.output_type),
        quantize(spec.quantize),
        reduced_range(spec.reduced_range) {}

  bool takes_integers() const { return weight_type == DataType::s8; }

  Encoding given_encoding() const { return reduced_range ? Encoding::reduced : Encoding::given; }

  void check() const;
  /// Of a weight whose type and shape have been checked.
  void check_range(const ConstTensorView& weight) const;
  /// Checks all but the weight itself, for that many output channels.
  GivenScales checked_scales(const Weights& weights, Index channels) const;

  Activation activation;
  DataType weight_type;
  Math math;
  DataType output_type;
  Quantize quantize;
  bool reduced_range;
};

/// Whether an s8 weight may be packed with `reduced_range`.
bool has_reduced_range(const ConstTensorView& weight);

/// For a forward pass that was given no packed weights.
void check_may_be_plain(Quantize quantize);
void check_has_backward(Quantize quantize, DataType weight_type);

/// `is_allowed` says whether the operator takes integers at all.
GivenScales checked_scales(const Argument& scales, const Argument& zero_points, Index channels,
                           bool is_allowed);

/// The tensor is u8 or s8.
void check_bytes(const Argument& tensor);

/// `name` is the field that describes this tensor. Any but u8 and s8 have only the default.
void check_quantization(std::string_view name, const Quantization& quantization,
                        const Argument& tensor);

}  // namespace treadle
