#include "ops/epilogue.hpp"

#include "ops/bounds.hpp"

namespace treadle {
namespace {

/// Two buffers of this many floats leave most of L1 to the block.
constexpr Index piece_floats = 1024;

bool is_column_major(const Matrix& matrix) {
  return matrix && matrix.row_stride == 1 && matrix.column_stride != 1;
}

bool needs_transposing(const Epilogue& block) {
  return block.rows > 1 && (is_column_major(block.values) || is_column_major(block.residual) ||
                            is_column_major(block.preactivation) || is_column_major(block.output));
}

/// Returns whether a single kernel could do all of it.
bool finish_in_one_pass(const KernelTable& kernels, const Epilogue& block) {
  if (block.preactivation || is_integer(block.output.type)) return false;
  const bool activates = block.activation.kind != Activation::Kind::none;
  const Bounds bounds = bounds_of(block.activation);
  if (!activates && !block.residual) {
    kernels.convert({block.rows, block.columns, block.values, block.output});
  } else if (!activates || bounds.apply) {
    if (needs_transposing(block)) return false;
    kernels.of(block.output.type)
        .add({block.rows, block.columns, block.values, block.residual, block.output, bounds});
  } else {
    if (block.residual || !block.values.has_f32_rows() || !block.output.has_f32_rows())
      return false;
    kernels.activate({block.rows, block.columns, block.values, block.output, block.activation});
  }
  return true;
}

/// From f32 rows.
void requantize(const KernelTable& kernels, const Epilogue& block, const Matrix& values,
                std::byte* spare, Index stride) {
  const Matrix& output = block.output;
  const Matrix rows = output.column_stride == 1 ? output : Matrix{spare, output.type, stride};
  kernels.integers.quantize({block.rows, block.columns, values, rows, 1 / block.quantization.scale,
                             block.quantization.zero_point});
  if (output.column_stride != 1) kernels.convert({block.rows, block.columns, rows, output});
}

/// Takes the values through f32 rows on the stack, one step at a time.
void finish_piece(const KernelTable& kernels, const Epilogue& piece, Index stride) {
  alignas(cache_line_bytes) float buffers[2][piece_floats];
  const Matrix spare = f32_rows(buffers[0], stride);
  const auto converted = [&](const Matrix& source, const Matrix& target) {
    kernels.convert({piece.rows, piece.columns, source, target});
    return target;
  };
  Matrix values = piece.values.has_f32_rows() ? piece.values : converted(piece.values, spare);
  if (piece.residual) {
    const Matrix residual = is_column_major(piece.residual)
                                ? converted(piece.residual, f32_rows(buffers[1], stride))
                                : piece.residual;
    kernels.of(spare.type).add({piece.rows, piece.columns, values, residual, spare});
    values = spare;
  }
  if (piece.differentiates) {
    return kernels.activation_gradient(
        {piece.rows, piece.columns, values, piece.preactivation, piece.output, piece.activation});
  }
  if (piece.preactivation) converted(values, piece.preactivation);
  Epilogue rest{piece.rows, piece.columns, values, {}, {}, piece.output, piece.activation};
  if (finish_in_one_pass(kernels, rest)) return;
  rest.output = spare;
  if (piece.activation.kind != Activation::Kind::none) {
    finish_in_one_pass(kernels, rest);
    values = spare;
  }
  if (is_integer(piece.output.type)) {
    requantize(kernels, piece, values, as_bytes(buffers[1]), stride);
  } else {
    converted(values, piece.output);
  }
}

}  // namespace

void finish(const KernelTable& kernels, const Epilogue& block) {
  if (block.columns == 0 || finish_in_one_pass(kernels, block)) return;
  if (block.output.type == DataType::s32) {
    // A copy of f32 changes no bit.
    Conversion copy{block.rows, block.columns, block.values, block.output};
    copy.source.type = copy.target.type = DataType::f32;
    return kernels.convert(copy);
  }
  // Pieces run along the side that is contiguous.
  const bool follows_columns = needs_transposing(block);
  const Index width = follows_columns
                          ? kernels.lanes
                          : smaller(piece_floats, round_up(block.columns, kernels.lanes));
  const Index height = quotient(piece_floats, width);
  for (Index column = 0; column < block.columns; column += width) {
    for (Index row = 0; row < block.rows; row += height) {
      const Epilogue piece{.rows = smaller(height, block.rows - row),
                           .columns = smaller(width, block.columns - column),
                           .values = block.values.from(row, column),
                           .residual = block.residual.from(row, column),
                           .preactivation = block.preactivation.from(row, column),
                           .output = block.output.from(row, column),
                           .activation = block.activation,
                           .quantization = block.quantization,
                           .differentiates = block.differentiates};
      finish_piece(kernels, piece, width);
    }
  }
}

}  // namespace treadle
