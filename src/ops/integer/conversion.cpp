#include "ops/integer/conversion.hpp"

#include <algorithm>
#include <cmath>

#include "base/memory.hpp"
#include "ops/elementwise/interpreter.hpp"
#include "ops/integer/arguments.hpp"
#include "runtime/cpu.hpp"

namespace treadle {
namespace {

/// Its floats and its bytes stay in L1.
constexpr Index piece_elements = 2 * kib;
constexpr double cycles_per_conversion = 1;

/// Calls `body(rows, columns, source, target, stride)` on pieces that fit buffers of that stride.
template <class Body>
void for_each_piece(const Loops& loops, Index part, Index parts, const Body& body) {
  constexpr Index transposed_width = 64;
  loops.for_each_matrix(part, parts, [&](Index rows, Index columns, const Matrix* matrices) {
    const Index width = smaller(columns, loops.transposes() ? transposed_width : piece_elements);
    const Index height = piece_elements / width;
    for (Index row = 0; row < rows; row += height) {
      for (Index column = 0; column < columns; column += width) {
        body(smaller(height, rows - row), smaller(width, columns - column),
             matrices[0].from(row, column), matrices[1].from(row, column), width);
      }
    }
  });
}

template <class Byte>
void dequantize_rows(Index rows, Index columns, const Matrix& source, const Matrix& target,
                     Quantization quantization) {
  const auto zero_point = static_cast<std::int16_t>(quantization.zero_point);
  for (Index row = 0; row < rows; ++row) {
    const auto* __restrict integers = reinterpret_cast<const Byte*>(source.at(row, 0));
    float* __restrict values = target.from(row, 0).floats();
    for (Index i = 0; i < columns; ++i) {
      values[i] = static_cast<float>(static_cast<std::int16_t>(integers[i] - zero_point)) *
                  quantization.scale;
    }
  }
}

void convert_part(const Loops& loops, Index part, Index parts, DataType integer_type,
                  const Quantization& quantization) {
  const KernelTable& kernels = active_kernels();
  // A product with the inverse would send some values near a tie to the other side.
  static constexpr Instruction division{.function = Function::divide, .arguments = {0, 1}};
  Interpreter divider({&division, 1}, 2, loops.transposes());
  const Matrix scale{as_bytes(&quantization.scale), DataType::f32, 0, 0};
  alignas(cache_line_bytes) float float_buffer[piece_elements];
  alignas(cache_line_bytes) std::byte byte_buffer[piece_elements];
  for_each_piece(
      loops, part, parts,
      [&](Index rows, Index columns, const Matrix& source, const Matrix& target, Index stride) {
        const Matrix floats = f32_rows(float_buffer, stride);
        const Matrix& given = is_integer(source.type) ? source : target;
        const bool is_in_place = is_integer(given.type) && given.column_stride == 1;
        const Matrix bytes = is_in_place ? given : Matrix{byte_buffer, integer_type, stride};
        if (!is_integer(source.type)) {
          const Matrix operands[] = {source, scale, floats};
          divider.run(rows, columns, operands);
          kernels.integers.quantize({rows, columns, floats, bytes, 1, quantization.zero_point});
        } else if (!is_in_place) {
          kernels.integers.convert({rows, columns, source, bytes});
        }
        if (is_integer(target.type)) {
          if (!is_in_place) kernels.integers.convert({rows, columns, bytes, target});
          return;
        }
        const auto dequantize = integer_type == DataType::u8 ? dequantize_rows<std::uint8_t>
                                                             : dequantize_rows<std::int8_t>;
        dequantize(rows, columns, bytes, target.has_f32_rows() ? target : floats, quantization);
        if (!target.has_f32_rows()) kernels.convert({rows, columns, floats, target});
      });
}

ValueRange range_of_part(const Loops& loops, Index part, Index parts) {
  const KernelTable& kernels = active_kernels();
  alignas(cache_line_bytes) float buffer[piece_elements];
  ValueRange range;
  for_each_piece(loops, part, parts,
                 [&](Index rows, Index columns, const Matrix& source, const Matrix&, Index stride) {
                   const Matrix values = source.has_f32_rows() ? source : f32_rows(buffer, stride);
                   if (!source.has_f32_rows()) kernels.convert({rows, columns, source, values});
                   kernels.integers.find_range(rows, columns, values, range);
                 });
  return range;
}

/// In f32 throughout, as ONNX defines it.
Quantization spanning(std::span<const ValueRange> ranges) {
  constexpr float steps = 255;
  ValueRange all;
  for (const ValueRange& range : ranges) {
    if (std::isnan(range.least)) return {range.least, 0};
    all = {std::min(all.least, range.least), std::max(all.greatest, range.greatest)};
  }
  if (all.least == all.greatest) return {};
  const float scale = (all.greatest - all.least) / steps;
  const float place = std::fmin(-all.least / scale, steps);
  return {scale, static_cast<std::int32_t>(place - std::remainder(place, 1.0F))};
}

template <class Element>
const Element* one_element(std::string_view name, const ConstTensorView& tensor, DataType type) {
  if (!tensor.given()) return nullptr;
  check_tensor({name, tensor}, {}, type);
  return static_cast<const Element*>(tensor.data);
}

}  // namespace

LateQuantization::LateQuantization(const Quantization& fixed, DataType type,
                                   const ConstTensorView& scale, const ConstTensorView& zero_point)
    : fixed_(fixed),
      type_(type),
      scale_(one_element<float>("scale", scale, DataType::f32)),
      zero_point_(one_element<std::uint8_t>("zero_point", zero_point, type)) {}

Quantization LateQuantization::read() const {
  Quantization quantization = fixed_;
  if (scale_ != nullptr) quantization.scale *= *scale_;
  if (zero_point_ != nullptr) {
    const int sign_bit = 128 - offset_of(type_);
    quantization.zero_point = (*zero_point_ ^ sign_bit) - sign_bit;
  }
  return quantization;
}

QuantizationCall::QuantizationCall(const QuantizationSpec& spec, const ConstTensorView& input,
                                   const ConstTensorView& scale, const ConstTensorView& zero_point,
                                   const TensorView& output, int workers)
    : integer_type_(spec.integer_type),
      quantization_(spec.quantization, spec.integer_type, scale, zero_point) {
  const bool takes_integers = is_integer(input.type);
  const bool gives_integers = !takes_integers && is_integer(output.type);
  check_tensor({"input", input}, input.shape, takes_integers ? integer_type_ : DataType::f32);
  check_tensor({"output", output}, input.shape, gives_integers ? integer_type_ : DataType::f32);
  loops_ = Loops({&input, 1}, output);
  tiling_ = Tiling(cycles_per_conversion * static_cast<double>(loops_.elements()), workers);
}

void QuantizationCall::run(Worker& worker) const {
  worker.phase(tiling_.tiles, [&](Index tile) {
    convert_part(loops_, tile, tiling_.tiles, integer_type_, quantization_.read());
  });
}

DynamicQuantizationCall::DynamicQuantizationCall(const ConstTensorView& input,
                                                 const TensorView& output, const TensorView& scale,
                                                 const TensorView& zero_point, int workers)
    : scale_(static_cast<float*>(scale.data)),
      zero_point_(static_cast<std::uint8_t*>(zero_point.data)) {
  check_tensor({"input", input}, input.shape, DataType::f32);
  check_tensor({"output", output}, input.shape, DataType::u8);
  check_tensor({"scale", scale}, {}, DataType::f32);
  check_tensor({"zero_point", zero_point}, {}, DataType::u8);
  loops_ = Loops({&input, 1}, output);
  tiling_ = Tiling(cycles_per_conversion * static_cast<double>(loops_.elements()), workers);
  tiling_.needs.shared_bytes =
      round_up(tiling_.tiles * Index{sizeof(ValueRange)}, cache_line_bytes);
}

void DynamicQuantizationCall::run(Worker& worker) const {
  const Index tiles = tiling_.tiles;
  const std::span ranges(reinterpret_cast<ValueRange*>(worker.shared_scratch()), tiles);
  worker.phase(tiles, [&](Index tile) { ranges[tile] = range_of_part(loops_, tile, tiles); });
  worker.phase(tiles, [&](Index tile) {
    const Quantization quantization = spanning(ranges);
    if (tile == 0) {
      *scale_ = quantization.scale;
      *zero_point_ = static_cast<std::uint8_t>(quantization.zero_point);
    }
    convert_part(loops_, tile, tiles, DataType::u8, quantization);
  });
}

}  // namespace treadle
