// Copies of indices between s32 and s64, with any strides. In registers they are s32.
#pragma once

#include "kernels/access.hpp"

namespace treadle::kernels {

/// As s64. `count` is as for `store`, and positive.
template <class Isa>
TREADLE_INLINE void store_wide_indices(std::byte* to, typename Isa::Vec indices,
                                       Index count = Isa::lanes) {
  const auto signs = bits_as<typename Isa::Vec>(bits_as<typename Isa::Integers>(indices) >> 31);
  store<Isa>(to, zip<Isa, Isa::lanes, 1, 0>(indices, signs), 2 * count);
  if (2 * count <= Isa::lanes) return;
  store<Isa>(to + sizeof indices, zip<Isa, Isa::lanes, 1, 1>(indices, signs),
             2 * count - Isa::lanes);
}

template <class Isa>
class IndexConverter {
  using Vec = typename Isa::Vec;
  using Longs = typename VectorOf<std::int64_t, Isa::lanes / 2>::type;
  static constexpr int lanes = Isa::lanes;

 public:
  static void convert(const Conversion& given) {
    Conversion work = given;
    if (work.target.column_stride != 1) {
      work = {work.columns, work.rows, work.source.transposed(), work.target.transposed()};
    }
    const bool has_rows = work.target.column_stride == 1;
    const Index whole_columns = round_down(work.columns, lanes);
    Index vector_rows = 0;
    if (has_rows && work.source.column_stride == 1) {
      vector_rows = work.rows;
      copy_rows(work, whole_columns);
    } else if (has_rows && work.source.row_stride == 1) {
      vector_rows = round_down(work.rows, lanes);
      transpose_squares(work, vector_rows, whole_columns);
    }
    for (Index row = whole_columns == work.columns ? vector_rows : 0; row < work.rows; ++row) {
      for (Index column = row < vector_rows ? whole_columns : 0; column < work.columns; ++column) {
        copy_one(work.source.from(row, column), work.target.from(row, column));
      }
    }
  }

 private:
  TREADLE_INLINE static Vec read(const std::byte* from, DataType type) {
    if (type == DataType::s32) return load<Isa>(from);
    return even_lanes<Vec>(load_bytes<Longs>(from), load_bytes<Longs>(from + sizeof(Vec)));
  }

  TREADLE_INLINE static void write(std::byte* to, DataType type, Vec indices) {
    if (type == DataType::s32) return store<Isa>(to, indices);
    store_wide_indices<Isa>(to, indices);
  }

  TREADLE_INLINE static void copy_one(const Matrix& from, const Matrix& to) {
    const Index index = from.type == DataType::s32 ? load_bytes<std::int32_t>(from.data)
                                                   : load_bytes<Index>(from.data);
    if (to.type == DataType::s64) return store_bytes(to.data, index);
    store_bytes(to.data, static_cast<std::int32_t>(index));
  }

  static void copy_rows(const Conversion work, Index columns) {
    const Index source_bytes = element_bytes(work.source.type);
    const Index target_bytes = element_bytes(work.target.type);
    for (Index row = 0; row < work.rows; ++row) {
      const std::byte* from = work.source.at(row, 0);
      std::byte* to = work.target.at(row, 0);
      for (Index column = 0; column < columns; column += lanes) {
        write(to + column * target_bytes, work.target.type,
              read(from + column * source_bytes, work.source.type));
      }
    }
  }

  static void transpose_squares(const Conversion work, Index rows, Index columns) {
    // The side whose lines are further apart is the likelier to miss, so they are taken at length.
    const bool follows_source =
        __builtin_llabs(work.source.column_stride) >= __builtin_llabs(work.target.row_stride);
    for (Index outer = 0; outer < (follows_source ? columns : rows); outer += lanes) {
      for (Index inner = 0; inner < (follows_source ? rows : columns); inner += lanes) {
        const Index row = follows_source ? inner : outer;
        const Index column = follows_source ? outer : inner;
        Vec lines[lanes];
        TREADLE_UNROLL
        for (int i = 0; i < lanes; ++i)
          lines[i] = read(work.source.at(row, column + i), work.source.type);
        transpose<Isa>(lines);
        TREADLE_UNROLL
        for (int i = 0; i < lanes; ++i)
          write(work.target.at(row + i, column), work.target.type, lines[i]);
      }
    }
  }
};

}  // namespace treadle::kernels
