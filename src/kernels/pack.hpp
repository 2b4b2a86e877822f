// Packing: from a matrix of any type and strides into any panel layout.
//
// It works on "lines": a vector with one word for each of `lanes` columns. A word is one value as
// f32 or, in layouts with groups, two bf16 values of adjacent depth.
#pragma once

#include "kernels/access.hpp"
#include "kernels/contraction.hpp"

namespace treadle::kernels {

template <class Isa, DataType Target, int Group>
class Packer {
  using Vec = typename Isa::Vec;
  using Words = typename Isa::Words;
  using Halves = typename Isa::Halves;
  static constexpr int lanes = Isa::lanes;
  static constexpr int word_depth = Group == 1 ? 1 : 2;
  static constexpr int group_lines = Group / word_depth;
  static constexpr Index column_bytes = Group * element_bytes(Target);

 public:
  static void pack(const Packing& work) {
    if (work.source.type == DataType::bf16) {
      pack_from<DataType::bf16, false>(work);
    } else if (Target == DataType::f32 && work.round_to_bf16) {
      pack_from<DataType::f32, Target == DataType::f32>(work);
    } else {
      pack_from<DataType::f32, false>(work);
    }
  }

 private:
  template <DataType Source, bool Round>
  static void pack_from(const Packing& work) {
    const Matrix& source = work.source;
    if (source.row_stride == 1 && (source.column_stride != 1 || work.columns == 1)) {
      pack_transposing<Source, Round>(work);
    } else if (source.column_stride == 1) {
      pack_rows<Round>(work, [=](Index k, Index column, Index count) TREADLE_LAMBDA {
        return load<Isa, Source>(
            source.data + (k * source.row_stride + column) * element_bytes(Source), count);
      });
    } else {
      pack_rows<Round>(work, [=](Index k, Index column, Index count) TREADLE_LAMBDA {
        return Row<Isa>(source, k).load(column, count);
      });
    }
  }

  template <bool Round, class Load>
  static void pack_rows(const Packing work, const Load load_values) {
    // Panels narrower than a vector are filled two at a time.
    const Index span = larger(work.width, lanes);
    const Index span_bytes = span / work.width * work.target.panel_bytes;
    for (Index k = 0; k < work.depth; k += Group) {
      std::byte* panel = work.target.data + k / Group * work.target.group_bytes;
      for (Index first = 0; first < work.columns; first += span, panel += span_bytes) {
        const Index columns = smaller(span, work.columns - first);
        for_each_vector<Isa>(columns, [&](Index column, Index count) TREADLE_LAMBDA {
          const auto values = [&](int i) TREADLE_LAMBDA {
            return i == 0 || k + i < work.depth ? load_values(k + i, first + column, count) : Vec{};
          };
          Vec lines[group_lines];
          TREADLE_UNROLL
          for (int i = 0; i < group_lines; ++i) {
            lines[i] = Group == 1 ? values(0) : pair(values(2 * i), values(2 * i + 1));
          }
          store_group<Round>(work, panel + column * column_bytes, lines);
        });
      }
    }
  }

  /// For a source whose depth is contiguous.
  template <DataType Source, bool Round>
  static void pack_transposing(const Packing work) {
    constexpr Index block_depth = Index{lanes} * word_depth;
    const Index source_step = work.source.column_bytes();
    for (Index column = 0; column < work.columns; column += lanes) {
      std::byte* target = work.target.data + column / work.width * work.target.panel_bytes +
                          column % work.width * column_bytes;
      const auto block = [&](Index k, Index depth, Index columns) TREADLE_LAMBDA {
        const std::byte* source = work.source.at(k, column);
        Vec lines[lanes];
        TREADLE_UNROLL
        for (int i = 0; i < lanes; ++i) {
          lines[i] = i < columns ? load_words<Source>(source + i * source_step, depth) : Vec{};
        }
        transpose<Isa>(lines);
        TREADLE_UNROLL
        for (int i = 0; i < lanes; i += group_lines) {
          if (Index{i} * word_depth >= depth) break;
          store_group<Round>(work, target, lines + i);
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

  /// One column's words, along the depth.
  template <DataType Source>
  TREADLE_INLINE static Vec load_words(const std::byte* address, Index depth) {
    if constexpr (Group == 1) {
      return load<Isa, Source>(address, depth);
    } else {
      const std::byte* second = address + lanes * element_bytes(Source);
      if constexpr (Source == DataType::bf16) {
        if (depth >= Index{2} * lanes) return load_bytes<Vec>(address);
      }
      return Isa::narrow_both(load<Isa, Source>(address, depth),
                              load<Isa, Source>(second, depth - lanes));
    }
  }

  TREADLE_INLINE static Vec pair(Vec first, Vec second) {
    if constexpr (Group == 1) {
      return first;
    } else {
      return Isa::narrow_pairs(first, second);
    }
  }

  template <bool Round>
  TREADLE_INLINE static void store_group(const Packing& work, std::byte* target, const Vec* lines) {
    if constexpr (Group == 1) {
      store<Isa, Target>(target, Round ? Isa::round_to_bf16(lines[0]) : lines[0]);
    } else if constexpr (Group == 2) {
      store_bytes(target, lines[0]);
    } else {
      const Index second = work.width < lanes ? work.target.panel_bytes : Index{sizeof(Vec)};
      store_bytes(target, zip<Isa, lanes, 1, 0>(lines[0], lines[1]));
      store_bytes(target + second, zip<Isa, lanes, 1, 1>(lines[0], lines[1]));
    }
  }
};

}  // namespace treadle::kernels
