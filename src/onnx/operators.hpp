// The operators that Treadle translates. Each family has a file in `operators/`, with a table at
// its end.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "onnx/call.hpp"

namespace treadle::onnx {

struct Operator {
  /// What to say of an attribute that is not among `attributes`.
  std::optional<std::string> refusal_of(const proto::Attribute& attribute) const;

  std::string_view name;  ///< With its domain, unless that is ONNX's own.
  Expr (*translate)(Call&);
  /// All that it may have, apart by spaces. "mode=a|b" allows only those values, and "to=TYPE" only
  /// the types that Treadle has. Any other is refused at load, so that a new one is never ignored.
  std::string_view attributes = {};
};

/// Null if there is none.
const Operator* find_operator(std::string_view name);

/// Axes from the start, each once. Throws Error otherwise.
std::vector<int> checked_axes(const std::vector<Index>& axes, int rank);
/// From `first` to the last.
std::vector<int> axes_from(int first, int rank);

using Operators = std::span<const Operator>;
Operators elementwise_operators();
Operators shape_operators();
Operators indexing_operators();
Operators reduction_operators();
Operators norm_operators();
Operators product_operators();
Operators convolution_operators();
Operators pooling_operators();
Operators resizing_operators();
Operators recurrent_operators();
Operators signal_operators();
Operators quantization_operators();
Operators integer_layer_operators();
Operators attention_operators();
Operators block_operators();
Operators einsum_operators();
Operators fused_operators();
Operators fused_attention_operators();
Operators decoding_operators();
Operators fused_integer_operators();

}  // namespace treadle::onnx
