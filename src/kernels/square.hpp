// A square of lanes x lanes values in registers, for the loops that transpose.
#pragma once

#include "kernels/access.hpp"

namespace treadle::kernels {

/// Whether the square is whole is known where these functions are inlined. At the edge of a
/// matrix, a narrow type is read and written by a loop, since each line takes several branches.
template <class Isa>
TREADLE_INLINE bool is_whole_square(Index height, Index width) {
  return __builtin_constant_p(height + width) && height >= Isa::lanes && width >= Isa::lanes;
}

/// So many rows at once are more streams than the hardware's prefetcher follows.
inline constexpr Index square_prefetch_bytes = 4 * cache_line_bytes;

template <class Isa>
[[gnu::noinline]] void load_edge_square(const Matrix& source, Index height, Index width,
                                        typename Isa::Vec* lines) {
  const Index rows = smaller(height, Isa::lanes);
  const Index step = source.row_bytes();
  with_type(source.type, [&, from = source.data]<DataType Type>() TREADLE_LAMBDA {
    for (Index i = 0; i < rows; ++i) {
      prefetch_to_l2(from + i * step + square_prefetch_bytes);
      lines[i] = load<Isa, Type>(from + i * step, width);
    }
  });
}

/// From contiguous rows of any type. Lines and lanes past the height and the width read as zeros.
template <class Isa, bool Prefetches>
TREADLE_INLINE void load_square(const Matrix& source, Index height, Index width,
                                typename Isa::Vec (&lines)[Isa::lanes]) {
  if (!is_whole_square<Isa>(height, width) && source.type == DataType::f32) {
    TREADLE_UNROLL
    for (int i = 0; i < Isa::lanes; ++i) {
      const float* from = source.floats() + i * source.row_stride;
      if (Prefetches) prefetch_to_l2(as_bytes(from) + square_prefetch_bytes);
      lines[i] = i < height ? load<Isa>(from, width) : typename Isa::Vec{};
    }
    return;
  }
  if (!is_whole_square<Isa>(height, width)) {
    typename Isa::Vec edge[Isa::lanes];
    TREADLE_UNROLL
    for (auto& line : edge) line = typename Isa::Vec{};
    load_edge_square<Isa>(source, height, width, edge);
    TREADLE_UNROLL
    for (int i = 0; i < Isa::lanes; ++i) lines[i] = edge[i];
    return;
  }
  with_type(source.type, [&]<DataType Type>() TREADLE_LAMBDA {
    const std::byte* from = source.data;
    TREADLE_UNROLL
    for (int i = 0; i < Isa::lanes; ++i, from += source.row_stride * element_bytes(Type)) {
      if (Prefetches) prefetch_to_l2(from + square_prefetch_bytes);
      lines[i] = load<Isa, Type>(from);
    }
  });
}

/// Into rows that are `step` bytes apart.
template <class Isa, DataType Type>
TREADLE_INLINE void store_square(std::byte* target, Index step, Index height, Index width,
                                 const typename Isa::Vec (&lines)[Isa::lanes]) {
  if (is_whole_square<Isa>(height, width) || Type == DataType::f32) {
    TREADLE_UNROLL
    for (int i = 0; i < Isa::lanes; ++i, target += step) {
      if (i < height) store<Isa, Type>(target, lines[i], width);
    }
    return;
  }
  typename Isa::Vec edge[Isa::lanes];
  TREADLE_UNROLL
  for (int i = 0; i < Isa::lanes; ++i) edge[i] = lines[i];
  const Index rows = smaller(height, Isa::lanes);
#pragma GCC unroll 1
  for (Index i = 0; i < rows; ++i) store<Isa, Type>(target + i * step, edge[i], width);
}

template <class Isa>
TREADLE_INLINE void round_all_to(DataType rounding, typename Isa::Vec (&lines)[Isa::lanes]) {
  with_type(rounding, [&]<DataType Type>() TREADLE_LAMBDA {
    TREADLE_UNROLL
    for (auto& line : lines) line = round_to<Isa, Type>(line);
  });
}

}  // namespace treadle::kernels
