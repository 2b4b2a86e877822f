// A block of bytes in registers, for the loops that transpose them.
#pragma once

#include "kernels/vectors.hpp"

namespace treadle::kernels {

/// Reads source[k, c] for `lanes` columns and four times as many depths. Line i gets a word for
/// each column, with the depths from 4 i on. What lies past `depth` or `columns` reads as zeros.
template <class Isa>
[[gnu::noinline]] void load_byte_square(const Matrix& source, Index depth, Index columns,
                                        typename Isa::Vec (&lines)[Isa::lanes]) {
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  constexpr Index lanes = Isa::lanes;
  if (source.column_stride == 1 && columns >= lanes) {
    for (Index i = 0; i < lanes; ++i) {
      Words words{};
      TREADLE_UNROLL
      for (Index k = 4 * i; k < 4 * i + 4; ++k) {
        if (k >= depth) break;
        const auto row = load_bytes<typename VectorOf<std::uint8_t, lanes>::type>(
            source.data + k * source.row_stride);
        words |= __builtin_convertvector(__builtin_convertvector(row, typename Isa::Halves), Words)
                 << (k - 4 * i) * 8;
      }
      lines[i] = bits_as<Vec>(words);
    }
    return;
  }
  for (Index column = 0; column < lanes; ++column) {
    const std::byte* first = source.data + column * source.column_stride;
    if (source.row_stride == 1 && column < columns && depth >= 4 * lanes) {
      lines[column] = load_bytes<Vec>(first);
      continue;
    }
    lines[column] = Vec{};
    for (Index k = 0; column < columns && k < smaller(depth, 4 * lanes); ++k) {
      as_bytes(&lines[column])[k] = first[k * source.row_stride];
    }
  }
  transpose<Isa>(lines);
}

}  // namespace treadle::kernels
