// ONNX Runtime's operators on weights that are quantised in blocks along their last axis.
#include <bit>

#include "onnx/operators/quantization.hpp"

namespace treadle::onnx {
namespace {

/// Rows of integers that share their bytes, the earliest in the lowest bits.
struct BlockedRows {
  BlockedRows(const Call& c, std::optional<Index> default_block)
      : bits(c.integer("bits", 4)), block(c.integer("block_size", default_block)) {
    constexpr Index largest_block = Index{1} << 30;
    if (bits != 2 && bits != 4 && bits != 8) refuse("bits is ", bits, ", expected 2, 4 or 8");
    if (block < 16 || block > largest_block || !std::has_single_bit(std::size_t(block)))
      refuse("block_size is ", block, ", expected a power of two from 16 on");
  }

  Index bytes_for(Index count) const { return ceil_div(count * bits, 8); }

  /// The first `count` of each row, in f32.
  Expr unpacked(const Expr& bytes, Index count) const {
    if (!is_integer(bytes.type())) return cast(bytes, DataType::f32);
    Exprs parts;
    for (Index shift = 0; shift < 8; shift += bits) {
      const Expr shifted =
          apply(ScalarFunction::shift_right, {bytes, number_like(bytes, double(shift))});
      parts.push_back(unsqueeze(
          apply(ScalarFunction::bit_and, {shifted, number_like(bytes, (1 << bits) - 1)}), -1));
    }
    const Expr all = reshape(concat(parts, -1), {bytes.size(0), bytes.size(1) * (8 / bits)});
    return cast(slice(all, 1, 0, count), DataType::f32);
  }

  /// Of the first `depth` of each row, in f32.
  Expr values(Index depth) const {
    const Index blocks = ceil_div(depth, block);
    const Int rows = integers.size(0);
    const Expr whole = pad(integers, {0, 0}, {0, bytes_for(blocks * block) - integers.size(1)},
                           number_like(integers, 0));
    Expr steps = reshape(unpacked(whole, blocks * block), {rows, blocks, block});
    steps = zero_points ? steps - unsqueeze(unpacked(zero_points, blocks), -1)
                        : steps - double(Index{1} << (bits - 1));
    const Expr scaled = steps * unsqueeze(cast(scales, DataType::f32), -1);
    return slice(reshape(scaled, {rows, blocks * block}), 1, 0, depth);
  }

  Index bits;
  Index block;
  // All are matrices.
  Expr integers;
  Expr scales;
  Expr zero_points;  ///< Packed like the integers, or floats, or absent.
};

/// Exporters differ in which axes they join, so only the count of elements is checked.
Expr as_rows_of(const char* name, const Expr& x, const Int& rows, Index columns) {
  if (x && product(x.shape()) != rows * columns) {
    fail(name, " has shape ", hints_of(x.shape()), ", expected ", rows.hint(), " rows of ",
         columns);
  }
  return x ? reshape(x, {rows, columns}) : x;
}

void check_block_types(const Expr& integers, const Expr& scales, const Expr& zero_points) {
  if (integers.type() != DataType::u8)
    refuse("the weights have type ", integers.type(), ", expected u8");
  if (!is_float(scales.type())) refuse("scales of type ", scales.type(), " are not supported");
  if (zero_points && zero_points.type() != DataType::u8 && !is_float(zero_points.type()))
    refuse("zero points of type ", zero_points.type(), " are not supported");
}

Expr matmul_n_bits(Call& c) {
  constexpr Index largest_size = Index{1} << 31;
  const Index depth = c.integer("K");
  const Index columns = c.integer("N");
  if (smaller(depth, columns) < 1 || larger(depth, columns) > largest_size)
    fail("K and N are ", depth, " and ", columns, ", expected the sizes of a matrix");
  const Expr& x = c[0];
  if (x.size(-1) != depth) fail("A has shape ", hints_of(x.shape()), ", expected rows of ", depth);
  if (!is_float(x.type())) refuse("A of type ", x.type(), " is not supported");
  if (c.optional(4)) refuse("g_idx is not supported");
  if (c.integer("weight_prepacked", 0) != 0) refuse("weights packed for a GPU are not supported");
  const Expr zero_points = c.optional(3);
  check_block_types(c[1], c[2], zero_points);

  BlockedRows weight(c, {});
  const Index blocks = ceil_div(depth, weight.block);
  const bool has_whole_zero_points = !zero_points || is_integer(zero_points.type());
  weight.integers = as_rows_of("B", c[1], columns, weight.bytes_for(blocks * weight.block));
  weight.scales = as_rows_of("scales", c[2], columns, blocks);
  weight.zero_points = as_rows_of("zero_points", zero_points, columns,
                                  has_whole_zero_points ? weight.bytes_for(blocks) : blocks);
  Expr bias = as_rows_of("bias", c.optional(5), 1, columns);
  if (bias) bias = cast(flatten(bias), x.type());

  const Expr rows = reshape(x, {as_matrix(x, x.rank() - 1).size(0), depth});
  Ints shape = x.shape();
  shape.back() = columns;
  const bool is_packable = is_constant(weight.integers) && is_constant(weight.scales) &&
                           is_constant(weight.zero_points) && is_constant(bias);
  if (weight.bits != 4 || !BlockFormat::serves(weight.block) || !has_whole_zero_points ||
      !is_packable) {
    return reshape(c.builder().add(LinearOp{}, {rows, weight.values(depth), bias}), shape);
  }
  constexpr Index int8_accuracy_level = 4;
  const bool rounds_input = c.integer("accuracy_level", 0) == int8_accuracy_level ||
                            c.options().quantize != Quantize::none;
  Exprs inputs{rows, weight.integers, bias};
  inputs.resize(slot::integer_count);
  inputs[slot::weight_scales] = weight.scales;
  inputs[slot::weight_zero_points] = weight.zero_points;
  const LinearOp op{.blocks = BlockFormat{weight.block, rounds_input}};
  return reshape(c.builder().add(op, inputs), shape);
}

/// The table stays as it is, and only the rows that are taken are unpacked.
Expr gather_block_quantized(Call& c) {
  const Expr& table = c[0];
  const int last = table.rank() - 1;
  if (last < 1 || checked_axis(c.integer("gather_axis", 0), table.rank()) != 0 ||
      checked_axis(c.integer("quantize_axis", 1), table.rank()) != last) {
    refuse("only gathering along the first axis, with blocks along the last, is supported");
  }
  check_block_types(table, c[2], c.optional(3));
  if (c.optional(3)) check_zero_point(c[3], table.type());
  if (!is_integer(c[1].type())) fail("indices have type ", c[1].type(), ", expected integers");
  if (!is_constant(table)) refuse("the table is computed, expected a constant");

  constexpr Index default_block = 128;
  BlockedRows taken(c, default_block);
  const Index depth = table.size(-1).hint() * 8 / taken.bits;
  const Index blocks = ceil_div(depth, taken.block);
  const Int entries = table.size(0);
  const Int rows = as_matrix(table, last).size(0);
  if (rows * depth == 0) refuse("the table is empty");

  // An index outside the table gives zeros.
  const Expr given = flatten(cast(c[1], DataType::s64));
  const Expr indices =
      maximum(minimum(given, number(c.builder(), entries - 1)), number(c.builder(), -entries));
  const Int entry_rows = rows / entries;
  const auto take_rows = [&](const char* name, const Expr& x, Index columns) {
    if (!x) return x;
    const Expr whole = reshape(as_rows_of(name, x, rows, columns), {entries, entry_rows * columns});
    return reshape(take(whole, indices, 0), {indices.size(0) * entry_rows, columns});
  };
  taken.integers = take_rows("data", table, taken.bytes_for(depth));
  taken.scales = take_rows("scales", c[2], blocks);
  taken.zero_points = take_rows("zero_points", c.optional(3), taken.bytes_for(blocks));
  const Expr values = reshape(taken.values(depth), {indices.size(0), entry_rows * depth});
  const Expr result = where(unsqueeze(equal(given, indices), -1), values, number_like(values, 0));

  Ints shape = c[1].shape();
  shape.insert(shape.end(), table.shape().begin() + 1, table.shape().end());
  shape.back() = depth;
  return reshape(cast(result, c[2].type()), shape);
}

constexpr Operator block_table[] = {
    {"com.microsoft.MatMulNBits", matmul_n_bits,
     "K N accuracy_level bits block_size weight_prepacked"},
    {"com.microsoft.GatherBlockQuantized", gather_block_quantized,
     "bits block_size gather_axis quantize_axis"},
};

}  // namespace

Operators block_operators() { return block_table; }

}  // namespace treadle::onnx
