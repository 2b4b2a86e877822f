// Packing: from a matrix of any type and strides into any panel layout.
//
// It works on "lines": a vector with one word for each of `lanes` columns. A word is one value as
// f32 or, in narrow layouts with groups, two bf16 values of adjacent depth.
#pragma once

#include "kernels/contraction.hpp"
#include "kernels/square.hpp"

namespace treadle::kernels {

template <class Isa, DataType Target, int Group>
class Packer {
  using Vec = typename Isa::Vec;
  static constexpr int lanes = Isa::lanes;
  static constexpr int word_depth = Group == 1 || Target == DataType::f32 ? 1 : 2;
  static constexpr int group_lines = Group / word_depth;
  static constexpr Index column_bytes = Group * element_bytes(Target);

 public:
  static void pack(const Packing& given) {
    Packing work = given;
    const Matrix source = work.source;
    // A narrow target rounds by itself.
    if (Target != DataType::f32 || !needs_rounding(source.type, work.rounding)) {
      work.rounding = DataType::f32;
    }
    if (source.row_stride == 1 && (source.column_stride != 1 || work.columns == 1)) {
      pack_transposing(work);
    } else if (source.column_stride == 1 && work.rounding == DataType::f32) {
      with_type(source.type, [&]<DataType Source>() {
        pack_rows(work, [=](Index k, Index column, Index count) TREADLE_LAMBDA {
          return load<Isa, Source>(
              source.data + (k * source.row_stride + column) * element_bytes(Source), count);
        });
      });
    } else {
      pack_rows(work, [=](Index k, Index column, Index count) TREADLE_LAMBDA {
        const Vec values = Row<Isa>(source, k).load(column, count);
        return Target == DataType::f32 ? round_to<Isa>(work.rounding, values) : values;
      });
    }
  }

 private:
  template <class Load>
  static void pack_rows(const Packing work, const Load load_values) {
    const auto pack_group = [&](Index k, Index depth, Index column, Index count,
                                std::byte* target) TREADLE_LAMBDA {
      const auto values = [&](int i) TREADLE_LAMBDA {
        return i == 0 || i < depth ? load_values(k + i, column, count) : Vec{};
      };
      Vec lines[group_lines];
      TREADLE_UNROLL
      for (int i = 0; i < group_lines; ++i) {
        if constexpr (word_depth == 1) {
          lines[i] = values(i);
        } else {
          lines[i] = Isa::narrow_pairs(values(2 * i), values(2 * i + 1));
        }
      }
      store_group(work, target, lines);
    };
    Index k = 0;
    std::byte* first_panel = work.target.data;
    // With less than a vector in each row, the loops over columns would take most of the time.
    for (; work.columns > 0 && work.columns < lanes && k + Group <= work.depth; k += Group) {
      pack_group(k, Group, 0, work.columns, first_panel);
      first_panel += work.target.group_bytes;
    }
    // Panels narrower than a vector are filled two at a time.
    const Index span = larger(work.width, lanes);
    const Index span_bytes = quotient(span, work.width) * work.target.panel_bytes;
    for (; k < work.depth; k += Group, first_panel += work.target.group_bytes) {
      std::byte* panel = first_panel;
      for (Index first = 0; first < work.columns; first += span, panel += span_bytes) {
        const Index columns = smaller(span, work.columns - first);
        for_each_vector<Isa>(columns, [&](Index column, Index count) TREADLE_LAMBDA {
          pack_group(k, work.depth - k, first + column, count, panel + column * column_bytes);
        });
      }
    }
  }

  /// For a source whose depth is contiguous.
  static void pack_transposing(const Packing work) {
    constexpr Index block_depth = Index{lanes} * word_depth;
    for (Index column = 0; column < work.columns; column += lanes) {
      std::byte* target = work.target.data + column / work.width * work.target.panel_bytes +
                          column % work.width * column_bytes;
      const auto block = [&](Index k, Index depth, Index columns) TREADLE_LAMBDA {
        Vec lines[lanes];
        load_words(work.source.from(k, column).transposed(), columns, depth, lines);
        transpose<Isa>(lines);
        if constexpr (Target == DataType::f32) round_all_to<Isa>(work.rounding, lines);
        TREADLE_UNROLL
        for (int i = 0; i < lanes; i += group_lines) {
          if (Index{i} * word_depth >= depth) break;
          store_group(work, target, lines + i);
          target += work.target.group_bytes;
        }
      };
      Index k = 0;
      if (work.columns - column >= lanes) {
        for (; k + block_depth <= work.depth; k += block_depth) block(k, block_depth, lanes);
      }
      for (; k < work.depth; k += block_depth) block(k, work.depth - k, work.columns - column);
    }
  }

  /// A line for each column, which is a row of `source`, with its words along the depth.
  TREADLE_INLINE static void load_words(const Matrix& source, Index columns, Index depth,
                                        Vec (&lines)[lanes]) {
    if constexpr (word_depth == 1) {
      load_square<Isa, false>(source, columns, depth, lines);
    } else if (source.type == Target && depth >= Index{2} * lanes) {
      TREADLE_UNROLL
      for (int i = 0; i < lanes; ++i) {
        const std::byte* row = source.data + i * source.row_stride * element_bytes(Target);
        lines[i] = i < columns ? load_bytes<Vec>(row) : Vec{};
      }
    } else {
      Vec second[lanes];
      load_square<Isa, false>(source, columns, depth, lines);
      load_square<Isa, false>(source.from(0, lanes), columns, depth - lanes, second);
      TREADLE_UNROLL
      for (int i = 0; i < lanes; ++i) lines[i] = Isa::narrow_both(lines[i], second[i]);
    }
  }

  TREADLE_INLINE static void store_group(const Packing& work, std::byte* target, const Vec* lines) {
    if constexpr (Group == 1) {
      store<Isa, Target>(target, lines[0]);
    } else if constexpr (group_lines == 1) {
      store_bytes(target, lines[0]);
    } else if constexpr (group_lines == 2) {
      const Index second = work.width < lanes ? work.target.panel_bytes : Index{sizeof(Vec)};
      store_bytes(target, zip<Isa, lanes, 1, 0>(lines[0], lines[1]));
      store_bytes(target + second, zip<Isa, lanes, 1, 1>(lines[0], lines[1]));
    } else {
      store_half_of_quads<0>(target, lines);
      store_half_of_quads<1>(target + 2 * sizeof(Vec), lines);
    }
  }

  /// The four words of each column, for the lower or the upper half of the columns.
  template <int Half>
  TREADLE_INLINE static void store_half_of_quads(std::byte* target, const Vec* lines) {
    const Vec first = zip<Isa, lanes, 1, Half>(lines[0], lines[1]);
    const Vec second = zip<Isa, lanes, 1, Half>(lines[2], lines[3]);
    store_bytes(target, zip<Isa, lanes, 2, 0>(first, second));
    store_bytes(target + sizeof(Vec), zip<Isa, lanes, 2, 1>(first, second));
  }
};

}  // namespace treadle::kernels
