// The epilogue: residual, activation and conversion, between any layouts.
#pragma once

#include "kernels/activations.hpp"

namespace treadle::kernels {

/// The usual case, f32 rows in and contiguous rows out, with no test inside the loop.
template <class Isa, DataType Output, bool HasResidual, class Function>
void finish_plain(const Epilogue block, const Function activate) {
  for (Index row = 0; row < block.rows; ++row) {
    const float* values = block.values.floats() + row * block.values.row_stride;
    const float* residual = block.residual.from(row, 0).floats();
    std::byte* output = block.output.at(row, 0);
    for_each_vector<Isa>(block.columns, [&](Index column, Index count) TREADLE_LAMBDA {
      typename Isa::Vec x = load<Isa>(values + column, count);
      if constexpr (HasResidual) x += load<Isa>(residual + column, count);
      store<Isa, Output>(output + column * element_bytes(Output), activate.value(x), count);
    });
  }
}

template <class Isa>
void widen_rows(const Epilogue block) {
  for (Index row = 0; row < block.rows; ++row) {
    const std::byte* values = block.values.at(row, 0);
    std::byte* output = block.output.at(row, 0);
    for_each_vector<Isa>(block.columns, [&](Index column, Index count) TREADLE_LAMBDA {
      store<Isa>(output + column * 4, load<Isa, DataType::bf16>(values + column * 2, count), count);
    });
  }
}

template <class Isa, class Function>
void finish_general(const Epilogue block, const Function activate) {
  for (Index row = 0; row < block.rows; ++row) {
    const Row<Isa> values(block.values, row);
    const Row<Isa> residual(block.residual, row);
    const Row<Isa> preactivation(block.preactivation, row);
    const Row<Isa> output(block.output, row);
    for_each_vector<Isa>(block.columns, [&](Index column, Index count) TREADLE_LAMBDA {
      typename Isa::Vec x = values.load(column, count);
      if (residual) x += residual.load(column, count);
      if (preactivation) preactivation.store(column, x, count);
      x = activate.value(x);
      output.store(column, block.round_to_bf16 ? Isa::round_to_bf16(x) : x, count);
    });
  }
}

template <class Isa>
void finish_rows(const Epilogue& block) {
  using enum DataType;
  const bool plain = block.values.has_f32_rows() && block.output.column_stride == 1 &&
                     !block.preactivation && !block.round_to_bf16;
  with_activation<Isa>(
      block.activation, [&]<Activation::Kind Kind>(const Activate<Isa, Kind>& activate) {
        if (plain && !block.residual) {
          return block.output.type == f32 ? finish_plain<Isa, f32, false>(block, activate)
                                          : finish_plain<Isa, bf16, false>(block, activate);
        }
        // A residual before any other activation is too rare to repay a loop of its own.
        if constexpr (Kind <= Activation::Kind::clamp) {
          if (plain && block.residual.has_f32_rows() && block.output.type == f32) {
            return finish_plain<Isa, f32, true>(block, activate);
          }
        }
        finish_general<Isa>(block, activate);
      });
}

/// A copy whose source has one value for each row.
template <class Isa>
void fill_rows(Index rows, Index columns, const Matrix source, const Matrix target) {
  for (Index row = 0; row < rows; ++row) {
    const std::byte* from = source.at(row, 0);
    const typename Isa::Vec value =
        Isa::splat(source.type == DataType::f32
                       ? load_bytes<float>(from)
                       : bits_as<float>(std::uint32_t{load_bytes<std::uint16_t>(from)} << 16));
    std::byte* to = target.at(row, 0);
    for_each_vector<Isa>(columns, [&](Index column, Index count) TREADLE_LAMBDA {
      target.type == DataType::f32 ? store<Isa>(to + column * 4, value, count)
                                   : store<Isa, DataType::bf16>(to + column * 2, value, count);
    });
  }
}

/// target[c, r] = source[r, c], where both have contiguous rows.
template <class Isa, DataType Source, DataType Target>
void transpose_rows(Index rows, Index columns, const Matrix source, const Matrix target) {
  constexpr int lanes = Isa::lanes;
  const auto square = [&](Index row, Index column, Index height, Index width) TREADLE_LAMBDA {
    typename Isa::Vec lines[lanes];
    const std::byte* from =
        source.data + (row * source.row_stride + column) * element_bytes(Source);
    TREADLE_UNROLL
    for (int i = 0; i < lanes; ++i, from += source.row_stride * element_bytes(Source)) {
      // So many rows at once are more streams than the hardware follows.
      fetch_ahead(from + 4 * cache_line_bytes);
      lines[i] = i < height ? load<Isa, Source>(from, width) : typename Isa::Vec{};
    }
    transpose<Isa>(lines);
    std::byte* to = target.data + (column * target.row_stride + row) * element_bytes(Target);
    TREADLE_UNROLL
    for (int i = 0; i < lanes; ++i, to += target.row_stride * element_bytes(Target)) {
      if (i < width) store<Isa, Target>(to, lines[i], height);
    }
  };
  // The side whose rows are further apart is the likelier to miss, so its rows are taken at length.
  const bool follows_source =
      __builtin_llabs(source.row_stride) >= __builtin_llabs(target.row_stride);
  for (Index outer = 0; outer < (follows_source ? rows : columns); outer += lanes) {
    for (Index inner = 0; inner < (follows_source ? columns : rows); inner += lanes) {
      const Index row = follows_source ? outer : inner;
      const Index column = follows_source ? inner : outer;
      if (rows - row >= lanes && columns - column >= lanes) {
        square(row, column, lanes, lanes);
      } else {
        square(row, column, rows - row, columns - column);
      }
    }
  }
}

template <class Isa>
void transpose_any(Index rows, Index columns, const Matrix& source, const Matrix& target) {
  using enum DataType;
  if (source.type == f32) {
    (target.type == f32 ? transpose_rows<Isa, f32, f32>
                        : transpose_rows<Isa, f32, bf16>)(rows, columns, source, target);
  } else {
    (target.type == f32 ? transpose_rows<Isa, bf16, f32>
                        : transpose_rows<Isa, bf16, bf16>)(rows, columns, source, target);
  }
}

TREADLE_INLINE bool is_column_major(const Matrix& matrix) {
  return matrix && matrix.row_stride == 1 && matrix.column_stride != 1;
}

/// Takes the column-major operands through rows on the stack, a piece at a time.
template <class Isa>
void finish_in_pieces(const Epilogue& block) {
  constexpr Index piece_rows = 64;
  constexpr Index piece_columns = Isa::lanes;
  alignas(cache_line_bytes) float buffers[4][piece_rows * piece_columns];
  for (Index column = 0; column < block.columns; column += piece_columns) {
    for (Index row = 0; row < block.rows; row += piece_rows) {
      Epilogue piece = block;
      piece.rows = smaller(piece_rows, block.rows - row);
      piece.columns = smaller(piece_columns, block.columns - column);
      const auto rows_of = [&](const Matrix& matrix, int buffer, bool is_read) {
        if (!is_column_major(matrix)) return matrix.from(row, column);
        const Matrix rows = f32_rows(buffers[buffer], piece_columns);
        if (is_read) {
          transpose_any<Isa>(piece.columns, piece.rows, matrix.from(row, column).transposed(),
                             rows);
        }
        return rows;
      };
      const auto write_back = [&](const Matrix& rows, const Matrix& matrix) {
        if (!is_column_major(matrix)) return;
        transpose_any<Isa>(piece.rows, piece.columns, rows, matrix.from(row, column).transposed());
      };
      piece.values = rows_of(block.values, 0, true);
      piece.residual = rows_of(block.residual, 1, true);
      piece.preactivation = rows_of(block.preactivation, 2, false);
      piece.output = rows_of(block.output, 3, false);
      finish_rows<Isa>(piece);
      write_back(piece.preactivation, block.preactivation);
      write_back(piece.output, block.output);
    }
  }
}

template <class Isa>
void finish(const Epilogue& block) {
  const bool turns_values = is_column_major(block.values);
  const bool turns_output = is_column_major(block.output);
  const bool is_copy = !block.residual && !block.preactivation && !block.round_to_bf16 &&
                       block.activation.kind == Activation::Kind::none;
  if (is_copy && block.values.column_stride == 0 && block.output.column_stride == 1) {
    fill_rows<Isa>(block.rows, block.columns, block.values, block.output);
  } else if (is_copy && block.values.type == DataType::bf16 && block.values.column_stride == 1 &&
             block.output.has_f32_rows()) {
    widen_rows<Isa>(block);
  } else if (block.rows < 2 || !(turns_values || turns_output || is_column_major(block.residual) ||
                                 is_column_major(block.preactivation))) {
    finish_rows<Isa>(block);
  } else if (is_copy && turns_values && block.output.column_stride == 1) {
    transpose_any<Isa>(block.columns, block.rows, block.values.transposed(), block.output);
  } else if (is_copy && turns_output && block.values.column_stride == 1) {
    transpose_any<Isa>(block.rows, block.columns, block.values, block.output.transposed());
  } else {
    finish_in_pieces<Isa>(block);
  }
}

}  // namespace treadle::kernels
