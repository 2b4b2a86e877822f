// The tensors of the norms' calls, and their checks.
#pragma once

#include "base/checks.hpp"
#include "ops/norm/spec.hpp"

namespace treadle {

/// Those of a forward pass. Only the input is needed.
struct NormTensors {
  ConstTensorView input = {};
  ConstTensorView weight = {};
  ConstTensorView bias = {};
  ConstTensorView residual = {};
  ConstTensorView running_mean = {};
  ConstTensorView running_variance = {};
  TensorView output = {};
  TensorView preactivation = {};
  TensorView mean = {};
  TensorView inverse_deviation = {};
  TensorView new_running_mean = {};  ///< These two may be the old ones.
  TensorView new_running_variance = {};
  TensorView rounded = {};  ///< Of a row norm: the rows of a dense output, for int8 products.
};

const char* name_of(NormKind kind);

/// Checks that the spec suits that input.
Dims statistics_shape_of(const NormSpec& spec, const Dims& input);
/// That of the weight and the bias, for an input that suits the spec.
Dims parameter_shape_of(const NormSpec& spec, const Dims& input);

/// These check all but overlaps.
void check_norm(const NormSpec& spec, const NormTensors& tensors);
void check_norm(const NormSpec& spec, const NormGradients& tensors);

/// Whether a forward pass must use the mean just as it stores it, so that the backward pass can
/// compute the same preactivation.
inline bool rounds_mean(const NormSpec& spec, const NormTensors& tensors) {
  return spec.activation.kind != Activation::Kind::none && tensors.mean.given();
}

/// For parameters and statistics, which are optional and may have any float type.
inline float element_or(const Matrix& matrix, Index row, Index column, float otherwise) {
  return matrix ? element_at(matrix, row, column) : otherwise;
}
inline void set_element(const Matrix& matrix, Index row, Index column, double value) {
  if (!matrix) return;
  std::byte* element = matrix.at(row, column);
  const auto single = static_cast<float>(value);
  if (matrix.type == DataType::bf16) {
    *reinterpret_cast<BFloat16*>(element) = BFloat16::from_float(single);
  } else if (matrix.type == DataType::f16) {
    *reinterpret_cast<Float16*>(element) = Float16::from_float(single);
  } else {
    *reinterpret_cast<float*>(element) = single;
  }
}

/// Where the sums for the weight and the bias go.
class ParameterGradients {
 public:
  ParameterGradients() = default;
  explicit ParameterGradients(const NormGradients& tensors);

  bool are_wanted() const { return weight_ || bias_; }
  void write(Index column, double weight_sum, double bias_sum) const {
    if (accumulate_) {
      weight_sum += element_or(weight_, 0, column, 0);
      bias_sum += element_or(bias_, 0, column, 0);
    }
    set_element(weight_, 0, column, weight_sum);
    set_element(bias_, 0, column, bias_sum);
  }

 private:
  Matrix weight_;
  Matrix bias_;
  bool accumulate_ = false;
};

}  // namespace treadle
