#include "ops/integer/arguments.hpp"

#include <cmath>

#include "base/tensor_matrix.hpp"
#include "ops/elementwise/loops.hpp"

namespace treadle {
namespace {

bool is_byte(DataType type) { return type == DataType::u8 || type == DataType::s8; }

Matrix for_each_channel(const Argument& list, DataType type, Index channels, bool is_allowed) {
  if (!list.given) return {};
  if (!is_allowed) fail(list.name, " is given, expected none: only integer factors have any");
  check_tensor(list.of_any_type(true));
  check_type(list, type);
  if (list.shape.rank() == 0 || list.shape == Dims{1}) return {list.data, type, 0, 0};
  if (list.shape != Dims{channels}) {
    fail(list.name, " has shape ", list.shape, ", expected [", channels, "] or [1]");
  }
  return as_rows(list);
}

}  // namespace

void LayerTypes::check() const {
  check_option("activation", activation);
  check_option("math", math);
  check_option("quantize", quantize);
  if (!takes_integers()) {
    if (is_integer(weight_type)) {
      fail("weight_type is ", weight_type, ", expected f32, bf16, f16 or s8");
    }
    check_option("output_type", output_type);
    if (reduced_range) fail("reduced_range is set, expected it only with weights of type s8");
    return;
  }
  check_any_type("output_type", output_type);
  if (quantize != Quantize::none) {
    fail("quantize is ", quantize, ", expected none: weights of type s8 are quantised already");
  }
  if (math != Math::f32) fail("math is ", math, ", expected f32 with weights of type s8");
  if (output_type == DataType::s32 && activation.kind != Activation::Kind::none) {
    fail("activation is ", activation, ", expected none: an s32 output gets the sums alone");
  }
}

void LayerTypes::check_range(const ConstTensorView& weight) const {
  if (reduced_range && !has_reduced_range(weight)) {
    fail("weight has a value outside -64 to 64, expected none with reduced_range");
  }
}

bool has_reduced_range(const ConstTensorView& weight) {
  constexpr int bound = safe_pair_sum / 2;
  std::uint8_t largest = 0;  // Counted from -bound, so that any below that wraps around.
  const Loops loops({}, {as_bytes(weight.data), weight.type, weight.shape, weight.strides});
  loops.for_each_matrix(0, 1, [&](Index rows, Index columns, const Matrix* matrices) {
    const Index stride = matrices[0].column_stride;
    for (Index row = 0; row < rows; ++row) {
      const auto* values = reinterpret_cast<const std::uint8_t*>(matrices[0].at(row, 0));
      const auto largest_by = [=](Index step) {
        std::uint8_t found = 0;
        for (Index i = 0; i < columns; ++i) {
          found = std::max(found, static_cast<std::uint8_t>(values[i * step] + bound));
        }
        return found;
      };
      largest = std::max(largest, stride == 1 ? largest_by(1) : largest_by(stride));
    }
  });
  return largest <= 2 * bound;
}

GivenScales LayerTypes::checked_scales(const Weights& weights, Index channels) const {
  check_optional({"bias", weights.bias}, {channels});
  if (output_type == DataType::s32 && weights.bias.given()) {
    fail("bias is given, expected none: an s32 output gets the sums alone");
  }
  return treadle::checked_scales({"scales", weights.scales}, {"zero_points", weights.zero_points},
                                 channels, takes_integers());
}

void check_may_be_plain(Quantize quantize) {
  if (quantize != Quantize::none) {
    fail("weights are plain, expected packed ones: with quantize, pack is what rounds them");
  }
}

void check_has_backward(Quantize quantize, DataType weight_type) {
  if (quantize != Quantize::none || is_integer(weight_type)) {
    fail(is_integer(weight_type) ? "weight_type is s8" : join("quantize is ", quantize),
         ", expected a layer in float: rounding has no gradient");
  }
}

GivenScales checked_scales(const Argument& scales, const Argument& zero_points, Index channels,
                           bool is_allowed) {
  return {for_each_channel(scales, DataType::f32, channels, is_allowed),
          for_each_channel(zero_points, DataType::s8, channels, is_allowed)};
}

void check_bytes(const Argument& tensor) {
  if (!is_byte(tensor.type)) fail(tensor.name, " has type ", tensor.type, ", expected u8 or s8");
}

void check_quantization(std::string_view name, const Quantization& quantization,
                        const Argument& tensor) {
  if (quantization == Quantization{}) return;
  if (!is_byte(tensor.type)) {
    fail(name, " is set, expected the default: ", tensor.name, " has type ", tensor.type);
  }
  if (!std::isnormal(quantization.scale) || quantization.scale < 0) {
    fail(name, " has a scale of ", quantization.scale, ", expected a positive, normal number");
  }
  const int least = offset_of(tensor.type) - 128;
  if (quantization.zero_point < least || quantization.zero_point > least + 255) {
    fail(name, " has a zero point of ", quantization.zero_point, ", expected ", least, " to ",
         least + 255, " for ", tensor.type);
  }
}

}  // namespace treadle
