// Copies between any types and strides.
#pragma once

#include "kernels/epilogue_steps.hpp"
#include "kernels/square.hpp"

namespace treadle::kernels {

template <class Isa, DataType Target>
class Converter {
  using Vec = typename Isa::Vec;
  static constexpr int lanes = Isa::lanes;
  static constexpr Index target_bytes = element_bytes(Target);

 public:
  static void convert(const Conversion& work) {
    const bool source_has_rows = work.source.column_stride == 1;
    const bool target_has_rows = work.target.column_stride == 1;
    if (source_has_rows && target_has_rows) {
      with_type(work.source.type, [&]<DataType Source>() { copy_rows<Source>(work); });
    } else if (work.source.column_stride == 0 && target_has_rows) {
      fill_rows(work);
    } else if (work.rows > 1 && source_has_rows && work.target.row_stride == 1) {
      transpose_rows(
          {work.rows, work.columns, work.source, work.target.transposed(), work.rounding});
    } else if (work.rows > 1 && target_has_rows && work.source.row_stride == 1) {
      transpose_rows(
          {work.columns, work.rows, work.source.transposed(), work.target, work.rounding});
    } else if (work.rows > 1 && work.source.row_stride == 1 && work.target.row_stride == 1) {
      convert({work.columns, work.rows, work.source.transposed(), work.target.transposed(),
               work.rounding});
    } else {
      copy_strided(work);
    }
  }

 private:
  /// A narrow target rounds by itself.
  TREADLE_INLINE static Vec rounded(Vec x, DataType rounding) {
    return Target == DataType::f32 ? round_to<Isa>(rounding, x) : x;
  }

  /// It copies the fields one by one: wider loads would wait for the caller's stores to retire.
  template <DataType Source>
  TREADLE_INLINE static void copy_rows(const Conversion& work) {
    const DataType rounding = needs_rounding(Source, work.rounding) ? work.rounding : DataType::f32;
    const Index columns = work.columns;
    const std::byte* const source = work.source.data;
    std::byte* const target = work.target.data;
    const Index source_step = work.source.row_stride * element_bytes(Source);
    const Index target_step = work.target.row_stride * target_bytes;
    for (Index row = 0, rows = work.rows; row < rows; ++row) {
      const std::byte* from = source + row * source_step;
      std::byte* to = target + row * target_step;
      const auto copy = [&](Index column, Index count) TREADLE_LAMBDA {
        const Vec x = load<Isa, Source>(from + column * element_bytes(Source), count);
        store<Isa, Target>(to + column * target_bytes, rounded(x, rounding), count);
      };
      Index column = 0;
#pragma GCC unroll 4
      for (; column + lanes <= columns; column += lanes) copy(column, lanes);
      if (column < columns) copy(column, columns - column);
    }
  }

  /// From a source that has one value for each row.
  static void fill_rows(const Conversion work) {
    for (Index row = 0; row < work.rows; ++row) {
      const float value = load_one<Isa>(work.source.type, work.source.at(row, 0));
      const Vec x = rounded(Isa::splat(value), work.rounding);
      std::byte* to = work.target.at(row, 0);
      for_each_vector<Isa>(work.columns, [&](Index column, Index count) TREADLE_LAMBDA {
        store<Isa, Target>(to + column * target_bytes, x, count);
      });
    }
  }

  static void copy_strided(const Conversion work) {
    for (Index row = 0; row < work.rows; ++row) {
      const Row<Isa> source(work.source, row);
      const Row<Isa> target(work.target, row);
      for (Index column = 0; column < work.columns; column += lanes) {
        const Index count = work.columns - column;
        target.template store<Target>(column, rounded(source.load(column, count), work.rounding),
                                      count);
      }
    }
  }

  /// target[c, r] = source[r, c], where both have contiguous rows.
  static void transpose_rows(const Conversion work) {
    // The side whose rows are further apart is the likelier to miss, so its rows are taken at
    // length.
    const bool follows_source =
        __builtin_llabs(work.source.row_stride) >= __builtin_llabs(work.target.row_stride);
    for (Index outer = 0; outer < (follows_source ? work.rows : work.columns); outer += lanes) {
      for (Index inner = 0; inner < (follows_source ? work.columns : work.rows); inner += lanes) {
        const Index row = follows_source ? outer : inner;
        const Index column = follows_source ? inner : outer;
        if (work.rows - row >= lanes && work.columns - column >= lanes) {
          transpose_square(work, row, column, lanes, lanes);
        } else {
          transpose_square(work, row, column, work.rows - row, work.columns - column);
        }
      }
    }
  }

  TREADLE_INLINE static void transpose_square(const Conversion& work, Index row, Index column,
                                              Index height, Index width) {
    Vec lines[lanes];
    load_square<Isa, true>(work.source.from(row, column), height, width, lines);
    transpose<Isa>(lines);
    if (Target == DataType::f32 && needs_rounding(work.source.type, work.rounding))
      round_all_to<Isa>(work.rounding, lines);
    const Index step = work.target.row_stride * target_bytes;
    store_square<Isa, Target>(work.target.data + column * step + row * target_bytes, step, width,
                              height, lines);
  }
};

}  // namespace treadle::kernels
