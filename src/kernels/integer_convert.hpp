// Copies of small integers, between any strides.
#pragma once

#include "kernels/byte_square.hpp"
#include "kernels/integer_steps.hpp"

namespace treadle::kernels {

template <class Isa>
class IntegerConverter {
  using Vec = typename Isa::Vec;
  using Bytes = typename Isa::Bytes;
  static constexpr Index lanes = Isa::lanes;
  static constexpr Index chunk = sizeof(Bytes);

 public:
  static void convert(const Conversion& work) {
    const bool source_has_rows = work.source.column_stride == 1;
    const bool target_has_rows = work.target.column_stride == 1;
    if (source_has_rows && target_has_rows) {
      copy_rows(work);
    } else if (target_has_rows) {
      gather_rows(work);
    } else if (work.target.row_stride == 1) {
      convert({work.columns, work.rows, work.source.transposed(), work.target.transposed()});
    } else {
      for (Index row = 0; row < work.rows; ++row) {
        const Matrix target = work.target.from(row, 0);
        for (Index column = 0; column < work.columns; ++column) {
          copy_rows({1, 1, work.source.from(row, column), target.from(0, column)});
        }
      }
    }
  }

 private:
  /// Calls `body(from, to, count)` on each row's pieces of up to `Width` source bytes.
  template <Index Width, Index Growth, class Body>
  TREADLE_INLINE static void for_each_piece(const Conversion& work, const Body& body) {
    const Index bytes = work.columns * element_bytes(work.source.type);
    const std::byte* from = work.source.data;
    std::byte* to = work.target.data;
    const Index from_step = work.source.row_bytes();
    const Index to_step = work.target.row_bytes();
    for (Index rows = work.rows; rows > 0; --rows, from += from_step, to += to_step) {
      Index at = 0;
      for (; at + Width <= bytes; at += Width) body(from + at, to + Growth * at, Width);
      if (at < bytes) body(from + at, to + Growth * at, bytes - at);
    }
  }

  template <class Vector>
  TREADLE_INLINE static void copy_part(void* to, const void* from, Index bytes) {
    if (bytes == sizeof(Vector)) return store_bytes(to, load_bytes<Vector>(from));
    copy_short<sizeof(Vector) / 2, 1>(to, from, bytes);
  }

  static void copy_rows(const Conversion& work) {
    if (work.source.type == work.target.type) {
      for_each_piece<chunk, 1>(work, [](const void* from, void* to, Index count)
                                         TREADLE_LAMBDA { copy_part<Bytes>(to, from, count); });
      return;
    }
    const auto flip =
        static_cast<std::uint8_t>(offset_of(work.source.type) ^ offset_of(work.target.type));
    if (work.target.type == DataType::s16) {
      using Narrow = typename VectorOf<std::int8_t, chunk / 2>::type;
      using Wide = typename VectorOf<std::int16_t, chunk / 2>::type;
      for_each_piece<chunk / 2, 2>(
          work, [=](const void* from, void* to, Index count) TREADLE_LAMBDA {
            Narrow x{};
            copy_part<Narrow>(&x, from, count);
            const Wide wide = __builtin_convertvector(x ^ static_cast<std::int8_t>(flip), Wide);
            copy_part<Wide>(to, &wide, 2 * count);
          });
      return;
    }
    for_each_piece<chunk, 1>(work, [=](const void* from, void* to, Index count) TREADLE_LAMBDA {
      Bytes x{};
      copy_part<Bytes>(&x, from, count);
      x ^= flip;
      copy_part<Bytes>(to, &x, count);
    });
  }

  /// From bytes whose rows are not contiguous.
  static void gather_rows(const Conversion& work) {
    for (Index row = 0; row < work.rows; row += lanes) {
      const Index rows = smaller(lanes, work.rows - row);
      for (Index column = 0; column < work.columns; column += chunk) {
        const Index columns = smaller(chunk, work.columns - column);
        Vec lines[lanes];
        load_byte_square<Isa>(work.source.from(row, column).transposed(), columns, rows, lines);
        transpose<Isa>(lines);
        copy_rows({rows,
                   columns,
                   {as_bytes(lines), work.source.type, chunk},
                   work.target.from(row, column)});
      }
    }
  }
};

}  // namespace treadle::kernels
